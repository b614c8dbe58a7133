"""Real git fixtures: a bare remote, the operator's clone, and an HTTP server for the remote."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=Maria", "-c", "user.email=maria@example.invalid"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, env=env, capture_output=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().rstrip("\n")


class Repository:
    """`bare` is the forge's copy and `clone` the operator's. `push` uses a third copy."""

    def __init__(self, root, clone, files=None, default="main"):
        self.bare, self.clone, self._other = root / "acme" / "shop.git", clone, root / "other"
        self.bare.mkdir(parents=True)
        git(self.bare, "init", "--bare", f"--initial-branch={default}")
        git(root, "clone", str(self.bare), str(self._other))
        self.push(default, files or {"app.py": "old\n"}, onto=None)
        git(root, "clone", str(self.bare), str(clone))

    def push(self, ref, files, onto="main", to="origin"):
        """Commit the files on top of `onto`, force-push to `ref`, and return the commit's id."""
        if onto:
            git(self._other, "fetch", "origin", onto)
            git(self._other, "checkout", "--detach", "FETCH_HEAD")
        for name, text in files.items():
            (self._other / name).parent.mkdir(parents=True, exist_ok=True)
            (self._other / name).write_text(text)
        git(self._other, "add", ".")
        git(self._other, "commit", "--message", "Change")
        whole = ref if ref.startswith("refs/") else f"refs/heads/{ref}"
        git(self._other, "push", to, f"+HEAD:{whole}")
        return git(self._other, "rev-parse", "HEAD")

    def branches(self):
        return git(self.bare, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()

    def tip(self, ref):
        return git(self.bare, "rev-parse", ref)

    def changed(self, branch, base="main"):
        return git(self.bare, "diff", "--name-only", f"{base}...{branch}").splitlines()

    def read(self, ref, name):
        return git(self.bare, "show", f"{ref}:{name}")


class GitServer(ThreadingHTTPServer):
    """Serves the repository over HTTP to clients whose password is one of `tokens`."""

    def __init__(self, repository, tokens):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.tokens = repository.bare.parents[1], tokens
        self.read_only = False  # as for a token that may only read
        self.down = False
        self.url = f"http://127.0.0.1:{self.server_port}/acme/shop.git"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.down:
            self.wfile.write(b"HTTP/1.0 503 Down\r\n\r\n")
            return
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if login.decode().partition(":")[2] not in self.server.tokens:
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        if self.server.read_only and "git-receive-pack" in self.path:
            self.wfile.write(b"HTTP/1.0 403 No\r\nContent-Type: text/plain\r\n\r\nNot granted.")
            return
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "token",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        served = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + served.stdout)

    do_POST = do_GET

    def log_message(self, *_):
        pass
