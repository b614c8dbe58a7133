"""Opens the proxy's listening socket inside a sandbox's network namespace.

The sandbox then needs no relay and no route, and nothing outside it can connect. A process with
threads cannot enter a user namespace, so this file also runs as a script that does so.
"""

import ctypes
import fcntl
import os
import socket
import subprocess
import sys

_NS_GET_USERNS = 0xB701


def listen_inside(pid: int, port: int) -> socket.socket:
    """Listen on the loopback that process `pid` sees. Raises OSError."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = [sys.executable, "-I", "-S", __file__, str(pid), str(port)]
            done = subprocess.run(
                command, stdin=theirs.fileno(), capture_output=True, text=True, check=False
            )
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise OSError(f"The proxy for sandbox.hosts cannot listen in the sandbox: {cause}")
        listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
    listener.set_inheritable(False)
    return listener


def _send_listener(pid: int, port: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # Entering the user namespace that owns the network gives the right to enter that.
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0):
            raise OSError(os.strerror(ctypes.get_errno()))
    with socket.create_server(("127.0.0.1", port)) as listener, socket.socket(fileno=0) as daemon:
        socket.send_fds(daemon, [b"."], [listener.fileno()])


if __name__ == "__main__":
    _send_listener(int(sys.argv[1]), int(sys.argv[2]))
