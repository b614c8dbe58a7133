"""A seccomp filter that refuses some system calls before sandlock sees them."""

import ctypes
import errno
import platform
import socket
import struct

from workrail_actors.workspace.sandbox import bpf
from workrail_actors.workspace.sandbox.broker.caller import check_errno, libc

IS_X86 = platform.machine() == "x86_64"
# The numbers of sendto, sendmsg and sendmmsg, and which argument holds each one's flags.
_SENDS = {44: 3, 46: 2, 307: 3} if IS_X86 else {206: 3, 211: 2, 269: 3}
_PRLIMIT = 302 if IS_X86 else 261
_X32_CALLS = 0x40000000  # the same calls under other numbers, which would bypass the broker
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _MODE_FILTER = 22, 38, 2


def install_filter() -> None:
    """Refuse x32 calls, TCP Fast Open and setting another process's limits, here and in children.

    With Fast Open a send opens a connection, and sandlock 0.9 does not check that connection.
    Lower limits could starve the daemon of resources.
    """
    instructions = [
        (bpf.LOAD, 0, 0, bpf.NUMBER_AT),
        (bpf.IF_AT_LEAST, 0, 1, _X32_CALLS),
        bpf.fail(errno.ENOSYS),
    ]
    for number, flags in _SENDS.items():
        instructions += [
            (bpf.IF_EQUAL, 0, 4, number),
            (bpf.LOAD, 0, 0, bpf.ARGUMENTS_AT + 8 * flags),
            (bpf.IF_ANY_BIT, 0, 1, socket.MSG_FASTOPEN),
            bpf.fail(errno.EOPNOTSUPP),
            bpf.ALLOW,
        ]
    instructions += [
        (bpf.IF_EQUAL, 0, 7, _PRLIMIT),
        (bpf.LOAD, 0, 0, bpf.ARGUMENTS_AT),  # the process, where 0 is the caller
        (bpf.IF_EQUAL, 5, 0, 0),
        (bpf.LOAD, 0, 0, bpf.ARGUMENTS_AT + 16),  # the address of the new limits, in two halves
        (bpf.IF_EQUAL, 0, 2, 0),
        (bpf.LOAD, 0, 0, bpf.ARGUMENTS_AT + 20),
        (bpf.IF_EQUAL, 1, 0, 0),
        bpf.fail(errno.EPERM),
        bpf.ALLOW,
    ]
    code = ctypes.create_string_buffer(bpf.assemble(instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    check_errno(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    check_errno(libc.prctl(_PR_SET_SECCOMP, _MODE_FILTER, program, 0, 0))
