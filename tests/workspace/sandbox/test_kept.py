"""A run's commands share one sandbox, with its background jobs and services."""

import os
import re
import secrets
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.sandboxes import BACKENDS, SECRET, Host, git, processes_with, put
from tests.support.waiting import eventually, tool
from workrail_actors.cancel import Cancel
from workrail_actors.domain.run_settings import Service
from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox import processes
from workrail_actors.workspace.sandbox.kept import jobs_paused
from workrail_actors.workspace.sandbox.policy import CloneAccess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc")
CLONE = CloneAccess((), None)
everywhere = pytest.mark.parametrize("host", [*BACKENDS, "off"], indirect=True)


@pytest.fixture(params=BACKENDS)
def host(request, tmp_path):
    return Host(tmp_path, request.param)


@pytest.fixture
def sandbox(host):
    with closing(host.sandbox(clone=CLONE)) as sandbox:
        yield sandbox


@pytest.fixture
def nap():
    return f"sleep 600.{secrets.randbelow(10**9)}"


def run(sandbox, command, **more):
    return sandbox.run(command, **{"timeout_s": 60, "cancel": Cancel()} | more)


def start(sandbox, command):
    return sandbox.start_job(command, cancel=Cancel())


def running(nap):
    return [line for line in processes_with(nap) if line == nap]


@everywhere
def test_a_job_outlives_commands_and_what_those_start_does_not(sandbox, nap):
    start(sandbox, f"(setsid {nap}1 &); {nap}2")
    eventually(lambda: running(f"{nap}1") and running(f"{nap}2"))
    run(sandbox, f"(env -i setsid sh -c 'touch up; {nap}3' &); until test -e up; do :; done")
    assert run(sandbox, f"{nap}4", timeout_s=0.1).timed_out
    run(sandbox, "trap 'kill 0' EXIT")
    assert [bool(running(f"{nap}{n}")) for n in "1234"] == [True, True, False, False]
    sandbox.close()
    assert not processes_with(nap)
    assert run(sandbox, "echo again").output.startswith("again\n")


@everywhere
def test_the_agent_reads_and_stops_a_job_as_it_is_told_to(host, nap):
    call = host.tools(clone=CLONE)
    told = call("Bash", command=f"(setsid {nap} &); echo up {SECRET}; {nap}", background=True).text
    read, stop = re.findall(r"To .*: (.*)", told)
    eventually(lambda: call("Bash", command=read).text == "up [secret]\n")
    first = call("Bash", command=stop).text
    eventually(lambda: not processes_with(nap))
    eventually(lambda: "has ended" in first + call("Bash", command="true").text)
    assert "status 137" in call("Read", filePath=read.split()[1]).text


def test_bash_takes_a_timeout(host):
    assert "Stopped after 0.1 s" in host.tools()("Bash", command="sleep 600", timeout=0.1).text


def test_in_place_nothing_runs_between_commands(host):
    result = host.tools()("Bash", command="touch ran", background=True)
    assert result.is_error
    assert "own clone" in result.text
    with pytest.raises(UserError, match="own clone"):
        host.sandbox(services=[Service(name="db", command="true")])


@pytest.mark.parametrize("times", [1, 2])  # the second file can get the first one's inode
def test_the_config_stays_read_only_after_the_user_has_replaced_it(host, times):
    host.make_checkout()
    sandbox = host.sandbox()
    assert run(sandbox, "true").exit_code == 0
    for number in range(times):
        git(host.workspace, "config", "user.name", f"Changed{number}")
    assert "Changed" in run(sandbox, "echo '# planted' >> .git/config; cat .git/config").output
    assert "planted" not in (host.workspace / ".git/config").read_text()


def test_the_agent_is_told_why_its_job_ended_when_a_closed_file_was_replaced(host, nap):
    key = put(host.root / "shared/key", "old")
    options = {"read": [str(key.parent)]}
    with closing(host.sandbox(options, clone=CLONE, secret_files=[key])) as sandbox:
        start(sandbox, nap)
        put(key.with_name("next"), "rotated").replace(key)
        told = run(sandbox, f"cat {key}").output
    assert "rotated" not in told
    assert "The sandbox was replaced before this command" in told


@pytest.mark.parametrize("change", ["replace", "replace its folder", "create"])
def test_a_running_job_never_sees_a_closed_file_that_the_host_replaces(host, change):
    shared = host.root / "shared"
    key = put(shared / "keys/key", "old")
    put(shared / "keys/other", "beside "), put(shared / "deep/file", "below ")
    (shared / "link").symlink_to("deep/file")
    if change == "create":
        key.unlink()
    with closing(host.sandbox({"read": [str(shared)]}, clone=CLONE, secret_files=[key])) as sandbox:
        read = f"cat {shared}/keys/other {shared}/link {key} > seen; touch done"
        start(sandbox, f"until test -e go; do sleep 0.01; done; {read}")
        if change == "replace its folder":
            key.parent.rename(shared / "before")
            put(shared / "keys/other", "beside ")
        put(key.with_name("next"), "rotated").replace(key)
        put(host.workspace / "go")
        eventually((host.workspace / "done").exists)
    seen = (host.workspace / "seen").read_text()
    # Landlock has granted the old folder's files, and nothing in the new one.
    is_moved = change == "replace its folder" and host.backend_name == "sandlock"
    assert seen == ("below " if is_moved else "beside below ")


def test_a_key_in_a_folder_that_the_run_can_write_is_refused(host):
    with pytest.raises(UserError, match="Move it out"):
        host.sandbox(secret_files=[put(host.workspace / "keys/id", "private")])


@everywhere
def test_commands_share_a_shell_but_no_state_and_get_ordinary_signals(sandbox):
    shell = "cut -d' ' -f4,22 /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/stat"
    first = run(sandbox, f"{shell}; cd /; export A=1; umask 777; ulimit -n 20").output
    assert run(sandbox, shell).output == first
    assert run(sandbox, "echo $A $PWD").output == f"{sandbox.workspace}\n"
    assert run(sandbox, "kill -INT $$; echo ignored").exit_code == 130
    assert run(sandbox, "echo a > /dev/stderr; echo b > /dev/stdout").output.count("\n") == 2
    assert run(sandbox, "echo \"it's\" '\\n' \x01é\n# ) }").output == "it's \\n \x01é\n"


def test_a_command_cannot_reach_into_the_shell_that_runs_later_ones(host, sandbox):
    put(
        host.workspace / "reach.py",
        """
import ctypes, os, sys
libc = ctypes.CDLL(None)
for fd in range(3, 256):
    try: os.fstat(fd); print("inherited", fd)
    except OSError: pass
waiter = int(sys.argv[1])
shell = int(open(f"/proc/{waiter}/stat").read().split()[3])
for pid in waiter, shell:
    for path in "mem", "fd/0", "fd/1":
        try: os.open(f"/proc/{pid}/{path}", os.O_WRONLY); print("opened", path)
        except OSError: pass
    if libc.ptrace(0x4206, pid, 0, 0) == 0: print("traced")
    if libc.syscall(438, os.pidfd_open(pid), 1, 0) >= 0: print("took a socket")
try: os.open("/dev/broker-stdout", os.O_WRONLY); print("opened the broker's")
except OSError: pass
print("tried")
""",
    )
    assert run(sandbox, "python reach.py $PPID").output == "tried\n"


@everywhere
def test_killing_the_shells_never_passes_for_success(sandbox):
    for victim in "$PPID", "$(cut -d' ' -f4 /proc/$PPID/stat) $PPID":
        assert run(sandbox, f"kill -9 {victim}; exit 0").exit_code == 137
        assert run(sandbox, "echo next").output == "next\n"


def test_startup_files_and_variables_do_not_reach_the_shell_or_the_launcher(host):
    planted = put(host.workspace / "planted", "echo sourced >> ~/seen")
    sandbox = host.sandbox(env={"BASH_ENV": str(planted), "DATABASE_URL": "a b'$c"})
    assert run(sandbox, "cp planted ~/.bashrc; echo $DATABASE_URL").output == "a b'$c\n"
    sandbox.close()
    assert run(sandbox, "cat ~/seen").output == "sourced\n" * 2  # once for each command
    with pytest.raises(UserError, match=r"env\.KEY holds"):
        host.sandbox(env={"KEY": SECRET})


def test_a_check_runs_where_no_job_can_signal_it(sandbox, nap):
    job = start(sandbox, f"exec {nap}")
    eventually(lambda: running(nap))
    assert nap not in run(sandbox, "cat /proc/*/cmdline | tr '\\0' ' '", check=True).output
    run(sandbox, f"kill -9 {job.group}", check=True)
    assert running(nap)


def test_commands_of_child_runs_run_side_by_side(host, sandbox):
    child = host.sandbox(clone=CLONE)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, sandbox, "touch a; until test -e b; do sleep 0.01; done; echo 1")
        eventually((host.workspace / "a").exists)
        assert run(child, "echo 2").output == "2\n"
        child.leave(keep=False)
        put(host.workspace / "b")
        assert first.result().output == "1\n"


def test_the_sandbox_waits_for_a_child_and_ends_with_its_last_user(host, nap):
    def parent():
        sandbox = host.sandbox(clone=CLONE)
        jobs.append(start(sandbox, f"exec {nap}"))
        eventually(lambda: running(nap))
        sandbox.leave(keep=True)

    jobs = []
    (thread := threading.Thread(target=parent)).start()
    thread.join()
    child = host.sandbox(clone=CLONE)
    assert run(child, f"kill -0 {jobs[0].group}").exit_code == 0
    child.leave(keep=False)
    assert not processes_with(nap)


def test_a_paused_job_does_not_run_even_if_a_timer_sends_it_sigcont(host, sandbox):
    put(
        host.workspace / "count.py",
        """
import ctypes, os, signal, struct
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
libc.timer_create(1, struct.pack("Pii48x", 0, signal.SIGCONT, 0), ctypes.byref(timer))
libc.timer_settime(timer, 0, struct.pack("4l", 0, 10**6, 0, 10**6), None)
fd = os.open("count", os.O_WRONLY | os.O_CREAT)
while True: os.write(fd, b"x"); os.system("sleep 0.001")
""",
    )
    count = host.workspace / "count"
    start(sandbox, "python count.py")
    eventually(count.exists)
    for _ in range(3):
        with jobs_paused(host.workspace):
            size = count.stat().st_size
            host.output("sleep 0.05", run="2")
            assert count.stat().st_size == size
        eventually(lambda: count.stat().st_size > size)  # noqa: B023


def with_service(host, command, ready, **more):
    service = Service(name="web", command=command, ready=ready, **more)
    return host.sandbox(clone=CLONE, services=[service])


@everywhere
def test_a_service_starts_when_needed_and_anew_for_a_check(host, nap):
    command = f"echo x >> starts; echo hello; ({nap} &); touch up"  # it goes into the background
    sandbox = with_service(host, command, "rm up")
    run(sandbox, "true", setup=True)
    run(sandbox, "true", services=False)
    assert not (host.workspace / "starts").exists()
    assert run(sandbox, "cat starts $WORKTRAIN_LOGS/web.log").output == "x\nhello\n"
    assert run(sandbox, "cat starts").output == "x\n"
    eventually(lambda: running(nap))
    start(sandbox, f"{nap}1")
    for _ in range(2):
        assert run(sandbox, "cat starts", check=True).output == "x\nx\n"
    assert not processes_with(f"{nap}1")
    assert "background job" in run(sandbox, "true").output
    sandbox.close()
    assert not processes_with(nap)


@pytest.mark.parametrize(
    ("command", "more", "reason"),
    [
        ("echo broken; exit 3", {}, "status 3 before it was ready.*\nbroken"),
        ("sleep 600", {"ready_seconds": 0.2}, "was not ready after 0.2 s"),
    ],
)
def test_a_service_that_fails_stops_a_check_but_not_the_agent(host, command, more, reason):
    sandbox = with_service(host, command, "false", **more)
    finished = run(sandbox, "echo ran")
    assert finished.output.startswith("ran\n")
    assert re.search(reason, finished.output)
    finished = run(sandbox, "echo ran", check=True)
    assert finished.exit_code == 126
    assert re.search(reason, finished.output)


SERVER = """
import socket, sys
both = sys.argv[1] == "both"
family, address = (socket.AF_INET6, "::") if both else (socket.AF_INET, "127.0.0.1")
at = address, int(sys.argv[2])
server = socket.create_server(at, family=family, dualstack_ipv6=both)
assert server.getsockname()[1] == at[1]
while True:
    with server.accept()[0] as client: client.sendall(sys.argv[3].encode())
"""


def listening_ports(marker):
    """The ports of the host on which the processes with this marker listen."""
    pids = subprocess.run(["pgrep", "-f", marker], capture_output=True, text=True).stdout.split()
    sockets = set()
    for fd in (fd for pid in pids for fd in Path("/proc", pid, "fd").glob("*")):
        with suppress(OSError):
            sockets.add(str(fd.readlink()))
    rows = [
        line.split()
        for table in Path("/proc/net").glob("tcp*")
        for line in table.read_text().splitlines()
    ]
    listening = (row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return [int(row[1].rpartition(":")[2], 16) for row in listening]


@pytest.mark.parametrize("family", ["ipv4", "both"])
def test_runs_have_their_own_ports_which_the_host_cannot_reach(host, family):
    if family == "both" and not socket.has_dualstack_ipv6():
        pytest.skip("no IPv6")
    put(host.workspace / "server.py", SERVER)
    marker = secrets.token_hex(8)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ask = f"cat < /dev/tcp/127.0.0.1/{port}"
        sandboxes = {name: host.sandbox(clone=CLONE, run=name) for name in "12"}
        for name, sandbox in sandboxes.items():
            start(sandbox, f"python server.py {family} {port} {name} {marker}")
        for name, sandbox in sandboxes.items():
            assert run(sandbox, f"until {ask}; do sleep 0.05; done 2>/dev/null").output == name
    assert "in use" in run(sandbox, f"python server.py {family} {port} again").output
    ports = listening_ports(marker)
    assert len(ports) == (2 if host.backend_name == "sandlock" else 0)
    for real in ports:
        with pytest.raises(TimeoutError):
            socket.create_connection(("127.0.0.1", real), timeout=0.2)


@pytest.mark.parametrize("network", [False, True])
def test_a_unix_socket_fits_in_tmpdir_however_long_the_state_folders_path(host, network):
    sandbox = host.sandbox({"network": network}, run="r" * 120)
    program = (
        "import os, socket as s; at = os.environ['TMPDIR'] + '/' + 's' * 60; "
        "server = s.create_server(at, family=s.AF_UNIX); s.socket(s.AF_UNIX).connect(at)"
    )
    finished = run(sandbox, f'python -c "{program}" && echo $TMPDIR')
    assert finished.exit_code == 0, finished
    sandbox.close()
    assert not Path(finished.output.strip()).is_symlink()


def test_commands_are_not_root_and_own_their_files(host):
    tool("make")
    host.make_checkout()
    put(host.workspace / "Makefile", "all:\n\t@cp -p README.md copy && test -O copy && git log -0")
    user, owner = host.output("make && id -u && stat -c %u copy").split()
    assert user == owner != "0"


def test_the_hosts_shared_memory_is_out_of_reach(host):
    made = subprocess.run(["ipcmk", "-M", "64"], capture_output=True, text=True, check=True)
    segment = made.stdout.split()[-1]
    try:
        attach = f"import ctypes; print(ctypes.CDLL(None).shmat({segment}, None, 0))"
        assert host.output(f"python -c '{attach}'; ! ipcrm -m {segment} 2>/dev/null") == "-1\n"
    finally:
        subprocess.run(["ipcrm", "-m", segment], check=True)


def test_the_kernels_keyrings_are_out_of_reach(host):
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    own_keyring = f"import ctypes; print(ctypes.CDLL(None).syscall({keyctl}, 0, -2, 1))"
    if subprocess.check_output([sys.executable, "-c", own_keyring]) == b"-1\n":
        pytest.skip("no keyrings")
    assert host.output(f"python -c '{own_keyring}'") == "-1\n"


def test_a_process_that_its_shell_has_not_reaped_counts_as_gone():
    script = "import os; os.fork() or os.execlp('bash', 'bash', '-c', 'ulimit -x 5'); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as parent:
        eventually(lambda: [tag for _, tag in processes.tagged(parent.pid)] == [5])
        assert processes.kill_all_but(parent.pid, ())
        parent.communicate(b"\n")
