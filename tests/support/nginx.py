"""Debian's nginx on loopback, as a team's reverse proxy."""

import re
import socket
import subprocess
from pathlib import Path

from tests.support.waiting import eventually, tool

MANUAL = Path(__file__).parents[2] / "docs/team.md"


def start_nginx(site, port, server):
    """Run nginx as this user, with one `server` block, until the test ends."""
    (folder := site.root / f"nginx-{port}").mkdir()
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = " ".join(f"{kind}_temp_path {folder};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{server} }}"
    )
    arguments = "-e", "stderr", "-c", folder / "nginx.conf"
    process = site.spawn(*arguments, command=[tool("nginx")])

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens)


def proxy_console(site, port):
    """Serve the console over TLS, with the manual's own sample and a self-signed certificate."""
    files = "-keyout", site.root / "worktrain.key", "-out", site.root / "worktrain.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    subprocess.run([tool("openssl"), *options.split(), *files], check=True, capture_output=True)
    server = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    server = server.replace("443", f"127.0.0.1:{port}").replace("/etc/ssl", str(site.root))
    start_nginx(site, port, server.replace("http://127.0.0.1:3456", site.console_url))
