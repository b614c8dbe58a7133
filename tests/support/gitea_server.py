"""A real Gitea server on loopback. The `gitea_server` fixture shares one in each test process."""

import configparser
import getpass
import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests

from tests.support.editors import free_port
from tests.support.forge import MAINTAINER, OPERATOR, STRANGER
from tests.support.waiting import eventually, tool

ADMIN = "admin-of-the-site"
PASSWORD = "dummy-password"


class GiteaServer:
    """A running server, with a site administrator and three ordinary users."""

    def __init__(self, url, http):
        self.url, self._http = url, http
        self.tokens = {ADMIN: self.new_token(ADMIN)}
        self.serials = itertools.count(1)
        for login in MAINTAINER, STRANGER, OPERATOR:
            self.add_user(login)

    def api(self, method, path, by=ADMIN, query=None, **fields):
        """Call the API as a user, with the keywords as its JSON. It must succeed."""
        headers = {"Authorization": f"token {self.tokens[by]}"}
        url = f"{self.url}/api/v1{path}"
        reply = self._http.request(method, url, params=query, json=fields or None, headers=headers)
        assert reply.ok, f"{method} {path} got {reply.status_code}: {reply.text}"
        return reply.json() if reply.content else None

    def add_user(self, login):
        account = {"username": login, "email": f"{login}@example.invalid", "password": PASSWORD}
        self.api("POST", "/admin/users", **account, must_change_password=False)
        self.tokens[login] = self.new_token(login)
        return login

    def new_token(self, login, scopes=("all",)):
        fields = {"name": os.urandom(8).hex(), "scopes": scopes}
        url = f"{self.url}/api/v1/users/{login}/tokens"
        return self._http.post(url, json=fields, auth=(login, PASSWORD)).json()["sha1"]


@contextmanager
def running_gitea():
    """Start Gitea in a temporary folder. It refuses to run as root, so root runs it as `nobody`."""
    program = tool("gitea")
    with ExitStack() as stack:
        # Not pytest's temporary folder, which only its owner can enter.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gitea-")))
        user, options = getpass.getuser(), {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam(user := "nobody")
            options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            program = shutil.copy(program, home)  # it may be installed under root's home
        port = free_port()
        _write_configuration(home, port, user)
        if options:
            for path in home, home / "app.ini":
                os.chown(path, options["user"], options["group"])
        log = stack.enter_context((home / "output").open("w"))
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "USER": user}
        options |= {"env": env, "cwd": home, "stdout": log, "stderr": log}
        command = [program, "--work-path", home, "--config", home / "app.ini"]
        account = ["--username", ADMIN, "--password", PASSWORD, "--email", "admin@example.invalid"]
        for arguments in ["migrate"], ["admin", "user", "create", "--admin", *account]:
            done = subprocess.run([*command, *arguments], **options)
            assert done.returncode == 0, (home / "output").read_text()
        process = stack.enter_context(subprocess.Popen([*command, "web"], **options))
        stack.callback(process.kill)
        http = stack.enter_context(requests.Session())
        http.trust_env = False
        url = f"http://127.0.0.1:{port}"

        def serving():
            assert process.poll() is None, (home / "output").read_text()
            with suppress(requests.ConnectionError):
                return http.get(f"{url}/api/v1/version").ok

        eventually(serving)
        yield GiteaServer(url, http)


def _write_configuration(home, port, user):
    """Nothing in it reaches beyond loopback."""
    ini = configparser.ConfigParser()
    ini.optionxform = str
    ini.read_dict(
        {
            "server": {
                "HTTP_ADDR": "127.0.0.1",
                "HTTP_PORT": port,
                "ROOT_URL": f"http://127.0.0.1:{port}/",
                "OFFLINE_MODE": True,
                "DISABLE_SSH": True,
                "LFS_START_SERVER": True,
            },
            "database": {
                "DB_TYPE": "sqlite3",
                "SQLITE_JOURNAL_MODE": "WAL",
                "SQLITE_TIMEOUT": 30000,
            },
            "security": {"INSTALL_LOCK": True, "PASSWORD_HASH_ALGO": "pbkdf2_v1"},
            "cron.update_checker": {"ENABLED": False},
            "actions": {"ENABLED": True, "DEFAULT_ACTIONS_URL": "self"},
            "indexer": {"ISSUE_INDEXER_TYPE": "db"},
            "queue": {"TYPE": "channel"},
            "webhook": {"ALLOWED_HOST_LIST": "loopback"},
            # Small pages, so that a short list already has several.
            "api": {"MAX_RESPONSE_ITEMS": 5, "DEFAULT_PAGING_NUM": 5},
            "log": {"LEVEL": "Warn"},
        }
    )
    with (home / "app.ini").open("w") as file:
        file.write(f"RUN_USER = {user}\n")
        ini.write(file)
