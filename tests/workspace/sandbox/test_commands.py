"""What a command can and cannot reach, on each backend."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.containers import WHOLE_SUITE
from tests.support.sandboxes import BACKENDS, SECRET, Host, put
from tests.support.waiting import eventually, tool
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError

not_in_image = pytest.mark.skipif(WHOLE_SUITE, reason="an image brings its own toolchains")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="a bound that only Linux keeps")


@pytest.fixture(params=BACKENDS)
def host(request, tmp_path):
    return Host(tmp_path, request.param)


@pytest.fixture
def service():
    """A loopback service of the host."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def python(host, program, options=None, **more):
    put(host.workspace / "program.py", program)
    return host.run("python program.py", options, **more)


def test_a_command_writes_its_workspace_home_and_tmp_and_they_last_for_the_run(host):
    host.output("echo 1 > made; echo 2 > ~/kept; echo 3 > $TMPDIR/kept")
    assert host.output("cat made ~/kept $TMPDIR/kept") == "1\n2\n3\n"
    assert host.output("ls ~; ls $TMPDIR | grep kept; true", run="2") == ""
    assert not (host.home / "kept").exists()


def test_the_home_the_state_and_other_runs_cannot_be_read(host):
    host.output("echo private > ~/note", run="2")
    files = [
        put(host.home / ".ssh" / "id", "private"),
        put(host.state / ".env", "KEY=private"),
        put(host.state / "worktrees" / "2" / "work", "private"),
        put(host.root / "elsewhere", "private"),
        host.state / "runs" / "2" / "home" / "note",
    ]
    (host.workspace / "link").symlink_to(files[0])
    finished = host.run(
        f"cat link {' '.join(map(str, files))}; ln {files[0]} hard; cat hard; echo ran"
    )
    assert "private" not in finished.output
    assert "ran" in finished.output.split()


def test_a_secret_file_is_closed_in_a_folder_that_is_open(host):
    key, other = put(host.root / "keys" / "id", "private"), put(host.root / "keys" / "b", "public")

    command = f"cat {key} {other}; ln {key} hard; cat hard; true"
    output = host.output(command, {"read": [str(key.parent)]}, secret_files=[key])

    assert "public" in output
    assert "private" not in output


def test_nothing_outside_can_be_changed_not_even_its_mode_or_time(host):
    file = put(host.home / "notes", "mine")
    before = file.stat()
    (host.workspace / "link").symlink_to(file)
    host.output(
        f"for f in {file} link; do echo x >> $f; truncate -s 0 $f; chmod 777 $f; touch -t "
        f"200001010000 $f; done; mv {file} .; rm {file}; mkdir {host.home}/new; true"
    )
    after = file.stat()
    assert (after.st_mode, after.st_ctime_ns) == (before.st_mode, before.st_ctime_ns)
    assert file.read_text() == "mine"
    assert not (host.home / "new").exists()


def test_the_environment_is_allow_listed(host):
    host.env |= {"DATABASE_URL": "postgres://db", "CI": "yes", "LANG": "C", "TZ": SECRET}
    names = {line.partition("=")[0] for line in host.output("env", {"env": ["CI"]}).splitlines()}
    assert names >= {"CI", "LANG", "PATH", "HOME"}
    assert not names & {"DATABASE_URL", "ANTHROPIC_API_KEY", "WORKRAIL_HOME", "TZ"}


@pytest.mark.parametrize("key", ["env", "setupEnv"])
def test_a_name_that_holds_the_models_key_is_refused(host, key):
    host.env["ALIAS"] = f"Bearer {SECRET}"
    with pytest.raises(UserError, match=f"sandbox.{key} names ALIAS") as refusal:
        host.sandbox({key: ["ALIAS"]})
    assert SECRET not in str(refusal.value)


@linux_only
def test_other_processes_cannot_be_seen_signalled_or_limited(host):
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env={"MARK": "private"}) as other:
        limits = Path(f"/proc/{other.pid}/limits").read_text()
        output = host.output(
            f"cat /proc/{other.pid}/environ; kill -9 {other.pid}; "
            f"prlimit --pid {other.pid} --nofile=3; grep CapEff /proc/self/status"
        )
        assert other.poll() is None
        assert Path(f"/proc/{other.pid}/limits").read_text() == limits
    assert "private" not in output
    assert "CapEff:\t0000000000000000" in output


@linux_only
def test_a_command_sets_its_own_limits_and_reads_those_of_its_children(host):
    command = "ulimit -n 99; sleep 60 & prlimit --pid $! --nofile --noheadings --output HARD"
    assert host.output(command).split() == ["99"]


@linux_only
def test_what_etc_keeps_from_other_users_is_kept_from_roots_commands_too(host):
    assert host.output("test -s /etc/passwd && head -c 1 /etc/shadow 2>/dev/null | wc -c") == "0\n"


@linux_only
@not_in_image
def test_no_cover_in_etc_rests_on_a_file_that_the_host_could_replace(host):
    if os.geteuid() or host.backend_name != "bwrap":
        pytest.skip("only root's commands need covers there, and only bwrap mounts them")
    assert host.output("stat -c %d:%i /etc") != "{0.st_dev}:{0.st_ino}\n".format(
        Path("/etc").stat()
    )
    assert host.output("cat /etc/passwd") == Path("/etc/passwd").read_text()


@linux_only
def test_the_hosts_loopback_services_are_out_of_reach(host, service):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(service.getsockname())
        finished = python(
            host,
            f"""
from socket import *
at = {service.getsockname()}
for attempt in (
    lambda: socket().connect(at),
    lambda: socket(AF_INET6).connect(("::ffff:127.0.0.1", at[1])),
    lambda: socket(proto=262).connect(at),  # multipath TCP
    lambda: socket().sendto(b"x", MSG_FASTOPEN, at),
    lambda: socket().sendmsg([b"x"], [], MSG_FASTOPEN, at),
    lambda: socket(type=SOCK_DGRAM).sendto(b"x", at),
):
    try: attempt()
    except OSError: pass
""",
        )
        assert finished.exit_code == 0
        with pytest.raises(BlockingIOError):
            datagrams.recv(1, socket.MSG_DONTWAIT)
    with pytest.raises(BlockingIOError):
        service.accept()


@linux_only
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize(("abstract", "network"), [(False, False), (False, True), (True, False)])
def test_the_hosts_unix_sockets_are_out_of_reach(host, tmp_path_factory, kind, abstract, network):
    address = "\0" * abstract + str(tmp_path_factory.mktemp("s") / "s")
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        use = (
            f"connect({address!r})" if kind == socket.SOCK_STREAM else f"sendto(b'x', {address!r})"
        )
        program = f"from socket import *\nsocket(AF_UNIX, {int(kind)}).{use}"
        assert "Errno" in python(host, program, {"network": network}).output


@pytest.mark.parametrize("network", [False, True])
def test_a_command_can_use_its_own_unix_socket_but_not_make_one_outside(
    host, network, tmp_path_factory
):
    host = Host(tmp_path_factory.mktemp("s"), host.backend_name)  # a socket's path must be short
    program = f"""
import os, socket
own = os.environ["TMPDIR"] + "/s"
server = socket.create_server(own, family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect(own)
print("connected")
socket.socket(socket.AF_UNIX).bind("{host.root}/s")
"""
    assert "connected" in python(host, program, {"network": network}).output.split()
    assert not (host.root / "s").exists()


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_a_command_can_use_a_server_that_it_starts(host, address):
    if address != "127.0.0.1" and sys.platform != "linux":
        pytest.skip("macOS allows only loopback addresses")
    finished = python(
        host,
        f"""
import http.server, threading, urllib.request
server = http.server.HTTPServer(("{address}", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{{server.server_port}}/program.py").status)
""",
    )
    assert "200" in finished.output.splitlines()


def test_the_network_is_open_for_setup_and_when_asked_for(host, service):
    command = f"echo > /dev/tcp/127.0.0.1/{service.getsockname()[1]}"
    assert host.run(command, {"network": True}).exit_code == 0
    assert host.run(command, setup=True).exit_code == 0


def test_only_setup_gets_the_private_indexs_credentials_and_they_are_masked(host):
    host.env["NPM_TOKEN"] = "dummy-npm-token"
    npmrc = put(host.home / ".npmrc", "registry settings")
    options = {"setupEnv": ["NPM_TOKEN"], "setupRead": [str(npmrc)]}
    command = f"echo ${{#NPM_TOKEN}} $NPM_TOKEN; cat {npmrc} 2>/dev/null; true"
    assert host.output(command, options, setup=True) == "15 [secret]\nregistry settings"
    assert host.output(command, options) == "0\n"


def test_read_and_write_open_exactly_what_they_name(host):
    data, cache = put(host.home / "data" / "a", "data\n"), put(host.home / "cache" / "a")
    other = put(host.home / "other", "private")
    options = {"read": [str(data.parent), str(host.home / "absent")], "write": [str(cache.parent)]}
    output = host.output(f"cat {data} {other}; echo x > {data}; echo x > {cache}", options)
    assert "data" in output.splitlines()
    assert "private" not in output
    assert (data.read_text(), cache.read_text()) == ("data\n", "x\n")


def test_opening_the_home_does_not_open_the_state(host):
    put(host.home / "notes", "shared\n")
    put(host.state / ".env", "KEY=private")
    command = f"cat {host.home}/notes {host.state}/.env 2>/dev/null; true"
    assert host.output(command, {"read": [str(host.home)]}) == "shared\n"
    for path in (str(host.state), "/", "/proc/self"):
        with pytest.raises(UserError, match="daemon's secrets"):
            host.sandbox({"read": [path]})


def test_a_symlink_left_by_one_run_opens_nothing_for_the_next(host):
    private = put(host.home / "bin" / "private", "private")
    host.env["PATH"] += f":{host.workspace}/bin"
    host.output(f"ln -s {private.parent} bin; ln -s {private.parent} data")
    options = {"read": [str(host.workspace / "data")]}
    assert host.output(f"cat {private} 2>/dev/null; true", options, run="2") == ""


def test_a_symlink_swapped_in_by_a_run_with_other_bounds_opens_nothing(host):
    private, guarded = (
        put(host.home / "keys" / "id", "private"),
        put(host.workspace / "conf" / "id"),
    )
    sandbox = host.sandbox(protected=[guarded.parent])
    assert sandbox.run("true", timeout_s=60, cancel=Cancel()).exit_code == 0
    host.output(f"rm -r conf; ln -s {private.parent} conf", run="2")
    assert (
        "replaced by a symlink" in sandbox.run("cat conf/id", timeout_s=60, cancel=Cancel()).output
    )


@not_in_image
def test_toolchains_on_the_path_work_but_credentials_beside_them_stay_closed(host):
    put(host.home / ".pyenv" / "versions" / "3" / "name", "pyenv\n")
    put(host.home / ".cargo" / "credentials.toml", "private")
    put(host.home / ".local" / "share" / "keyring", "private")
    put(host.home / ".local" / "share" / "pipx" / "tool" / "lib" / "name", "pipx\n")
    for program, script in {
        ".pyenv/shims/one": f"cat {host.home}/.pyenv/versions/3/name",
        ".cargo/bin/two": "echo cargo",
        ".local/share/pipx/tool/bin/three": f"cat {host.home}/.local/share/pipx/tool/lib/name",
    }.items():
        put(host.home / program, f"#!/bin/sh\n{script}\n").chmod(0o755)
    (host.home / ".local/bin").mkdir()
    (host.home / ".local/bin/three").symlink_to("../share/pipx/tool/bin/three")
    for folder in (".pyenv/shims", ".cargo/bin", ".local/bin", ""):
        host.env["PATH"] += f":{host.home / folder}"
    private = f"{host.home}/.cargo/credentials.toml {host.home}/.local/share/keyring"
    output = host.output(f"one; two; three; cat {private} 2>/dev/null; true")
    assert output == "pyenv\ncargo\npipx\n"


@not_in_image
def test_a_global_npm_tool_works_but_the_npmrc_of_its_prefix_stays_closed(host):
    prefix = host.home / ".npm-global"
    script = put(prefix / "lib" / "node_modules" / "tool" / "cli", "#!/bin/sh\necho works")
    script.chmod(0o755)
    (prefix / "bin").mkdir()
    (prefix / "bin" / "tool").symlink_to(script)
    npmrc = put(prefix / "etc" / "npmrc", "private")
    host.env["PATH"] += f":{prefix}/bin"
    assert host.output(f"tool; ! cat {npmrc} 2>/dev/null") == "works\n"


def test_a_protected_file_survives_every_way_of_replacing_it(host):
    triggers = put(host.workspace / "ops" / "conf" / "triggers.yml", "triggers: []\n")
    output = host.output(
        "f=ops/conf/triggers.yml; cat $f; echo x >> $f; sed -i s/t/x/ $f; chmod 0 $f; "
        "ln $f hard && echo x > hard; ln -s $f soft; echo x > soft; echo x > new; mv new $f; "
        "rm -f $f; mv ops/conf ops/old; mv ops old; mkdir -p ops/conf; echo x > $f; "
        "unshare -Urm sh -c 'umount -l '$f'; echo x > '$f; echo x > ops/conf/beside",
        protected=[triggers],
    )
    assert "triggers: []" in output
    assert triggers.read_text() == "triggers: []\n"
    assert (triggers.parent / "beside").exists()


def test_a_protected_file_that_does_not_exist_cannot_be_created(host):
    absent = host.workspace / "triggers.yml"
    attempt = (
        "rmdir triggers.yml; echo x > triggers.yml; echo x > new; mv -T new triggers.yml; rm -f new"
    )
    waiting = f"touch ~/up; until test -e ~/go; do sleep 0.01; done; {attempt}"
    home = host.state / "runs" / "1" / "home"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(host.output, waiting, protected=[absent])
        eventually((home / "up").exists)
        host.output(attempt, protected=[absent], run="2")  # comes and goes meanwhile
        put(home / "go")
        first.result()
    assert host.tools(protected=[absent])("Write", filePath="triggers.yml", content="x").is_error
    assert list(host.workspace.iterdir()) == []


def test_a_protected_file_behind_a_symlink_in_the_workspace_is_refused(host):
    link = host.workspace / "triggers.yml"
    link.symlink_to(put(host.root / "real.yml"))
    with pytest.raises(UserError, match=f"Use {host.root}/real.yml itself"):
        host.sandbox(protected=[link])


def test_a_secret_written_in_a_protected_file_cannot_be_read_in_any_encoding(host):
    triggers = put(host.workspace / "triggers.yml", f"hmacSecret: {SECRET}\n")
    if host.backend_name in ("bwrap", "image"):
        shown = host.output("tr a-z A-Z < triggers.yml", protected=[triggers])
        assert shown == "HMACSECRET: [SECRET]\n"
    else:
        with pytest.raises(UserError, match="holds a credential"):
            host.sandbox(protected=[triggers])


def test_a_home_inside_the_workspace_is_hidden_or_the_workspace_refused(host):
    key, env = put(host.home / ".ssh" / "id", "private"), put(host.state / ".env", "KEY=private")
    command = f"cat {key} {env}; echo x > {host.home}/.bashrc; mv home moved; echo x > made"
    if host.backend_name == "sandlock":
        with pytest.raises(UserError, match="install bubblewrap"):
            host.sandbox(workspace=host.root)
    else:
        assert "private" not in host.output(command, workspace=host.root)
        assert key.exists()
        assert not (host.home / ".bashrc").exists()


def test_the_home_itself_is_no_workspace(host):
    with pytest.raises(UserError, match="project's own folder"):
        host.sandbox(workspace=host.home)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root loses a right in the sandbox")
def test_root_is_told_that_its_commands_cannot_write_another_users_workspace(host):
    os.chown(host.workspace, 1000, 1000)
    with pytest.raises(UserError, match="belongs to another user"):
        host.sandbox()
    host.workspace.chmod(0o777)
    host.output("touch new")


def test_ordinary_file_work_behaves_as_it_does_outside(host):
    host.make_checkout()  # so that the workspace holds something read-only
    script = """set -e; umask 027; mkdir -p $PWD/a/b/; cd a; echo 1 > b/f; echo 2 >> b/f
    cp -p b/f g; mv b c; ln c/f hard; ln -s c/f soft; echo 3 >> soft; chmod +x g; mkfifo ~/p
    echo 4 > ~/p & cat ~/p; touch -t 200102030405 g; tar cf t.tar c g soft; mkdir x
    tar xf t.tar -C x; sed -i.bak s/1/5/ x/g; { echo 6 > /dev/stderr; } 2> log; cat <(cat hard log)
    echo 7 > $TMPDIR/moved; mv $TMPDIR/moved $'\\xc3\\xa9 e'; (set -C; ! echo > g) 2>/dev/null
    python -c 'import multiprocessing as m; m.Lock()'; yes | head -1
    find . ! -name . -exec ls -ld {} + | cut -c1-10 | sort; find . -mtime +999; cd ..; rm -r a
    """
    outside = subprocess.run(
        ["bash", "-c", script],
        cwd=host.root,
        env=host.env | {"TMPDIR": str(host.home)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert sorted(host.output(script).split()) == sorted(outside.stdout.split())


@pytest.mark.parametrize(
    ("program", "files", "command"),
    [
        (
            "cc",
            {"a.c": '#include <stdio.h>\nint main(void) { puts("works"); }'},
            "cc a.c && ./a.out",
        ),
        (
            "node",
            {"a.js": "require('fs').writeFileSync('out', 'works\\n')"},
            "node a.js && cat out",
        ),
        ("python3", {}, "python -m venv --without-pip v && v/bin/python -c 'print(\"works\")'"),
    ],
)
def test_real_toolchains_work(host, program, files, command):
    tool(program)
    host.make_checkout()
    for name, content in files.items():
        put(host.workspace / name, content)
    assert host.output(command) == "works\n"


def test_the_description_names_what_is_open_and_nothing_of_one_run(host):
    options = {"network": True, "read": ["/srv/data"]}
    description = host.sandbox(options).describe()
    assert description == host.sandbox(options, run="2", workspace=host.root / "w").describe()
    assert "/srv/data" in description
    assert "network is open" in description
    assert "network is closed" in host.sandbox().describe()


def test_a_working_folder_outside_the_bounds_is_refused(host):
    finished = host.sandbox().run("true", timeout_s=60, cancel=Cancel(), cwd=host.home)
    assert finished.exit_code == 126
    assert "Outside the workspace" in finished.output


def test_the_runs_own_folder_is_private(host):
    host.output("true")
    assert (host.state / "runs" / "1").stat().st_mode & 0o077 == 0
