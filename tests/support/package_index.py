"""A package host on loopback: HTTPS with a CA of its own, files, and git's smart HTTP."""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from workrail_actors.workspace.proxy.certificates import Authority


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes


class PackageIndex(ThreadingHTTPServer):
    """Serves `pages`, and the git repositories in `folder`. `received` has every request."""

    def __init__(self, folder, *, tls=True, certified_as="localhost"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.received, self.login = folder, [], None
        self.file_headers = {}  # for the Python files that are added from now on
        self.pages = {"/file": (200, {}, b"content")}
        self.host = f"localhost:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        authority = Authority()
        self.ca_file = folder / f"ca-{self.server_port}.pem"
        self.ca_file.write_bytes(authority.pem)
        if tls:
            self.socket = authority.server_context(certified_as).wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a client that does not trust the certificate hangs up

    @property
    def trust(self):
        """The variables with which pip and npm accept its certificate."""
        return dict.fromkeys(["PIP_CERT", "NODE_EXTRA_CA_CERTS"], str(self.ca_file))

    @property
    def settings(self):
        """The variables with which pip and npm use this index, and no other."""
        return {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{self.url}/simple",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "npm_config_registry": self.url,
            "npm_config_cafile": str(self.ca_file),
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
        }

    @property
    def downloads(self):
        """The names of the package files that were asked for."""
        names = (each.path.rpartition("/")[2] for each in self.received)
        return [name for name in names if name.endswith((".whl", ".tar.gz", ".tgz"))]

    def add_wheel(self, name, files_url="", version="1.0"):
        """Publish a module. Its page links to the file at `files_url`."""
        info, wheel = f"{name}-{version}.dist-info", io.BytesIO()
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(f"{name}.py", "ANSWER = 42\n")
            archive.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
            )
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            archive.writestr(f"{info}/RECORD", "")
        self.add_python_file(f"{name}-{version}-py3-none-any.whl", wheel.getvalue(), files_url)

    def add_python_file(self, file_name, content, files_url=""):
        """Publish a wheel or a source archive, as its project's only file."""
        name = re.sub(r"[_.]", "-", file_name.partition("-")[0]).lower()
        path = f"/simple/files/{file_name}"
        link = f'<!DOCTYPE html><a href="{files_url}{path}">{name}</a>'.encode()
        self.pages[f"/simple/{name}/"] = 200, {"Content-Type": "text/html"}, link
        self.pages[path] = 200, self.file_headers, content

    def add_npm_package(self, name, version):
        manifest, tarball = json.dumps({"name": name, "version": version}).encode(), io.BytesIO()
        with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
            member = tarfile.TarInfo("package/package.json")
            member.size = len(manifest)
            archive.addfile(member, io.BytesIO(manifest))
        self.add_npm_tarball(tarball.getvalue())

    def add_npm_tarball(self, content):
        """Publish a version of an npm package, in addition to its earlier ones."""
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            member = next(m for m in archive if m.name.partition("/")[2] == "package.json")
            manifest = json.load(archive.extractfile(member))
        name, version = manifest["name"], manifest["version"]
        page, path = (
            f"/{name.replace('/', '%2f')}",
            f"/{name}/-/{name.split('/')[-1]}-{version}.tgz",
        )
        dist = {"tarball": self.url + path, "shasum": hashlib.sha1(content).hexdigest()}
        versions = json.loads(self.pages[page][2])["versions"] if page in self.pages else {}
        listing = {"name": name, "versions": versions | {version: manifest | {"dist": dist}}}
        self.pages[page] = 200, {"Content-Type": "application/json"}, json.dumps(listing).encode()
        self.pages[path] = 200, {}, content


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.received.append(Received(self.command, self.path, self.headers, body))
        if self.server.login not in (None, self.headers.get("Authorization")):
            status, headers, content = 401, {}, b""
        elif ".git/" in self.path:
            status, headers, content = self._git(body)
        else:
            status, headers, content = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection |= "Content-Length" in headers
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = do_GET

    def _git(self, body):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "anyone",  # so that a push would be accepted
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        served = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True)
        head, _, content = served.stdout.partition(b"\r\n\r\n")
        return 200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content

    def log_message(self, *_):
        pass
