"""Workflow files and catalogs for tests."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from tests.support.waiting import eventually, tool
from workrail_actors.settings import load_settings
from workrail_actors.workflows.catalog import Catalog


def flow(workflow_id="team.flow", name="A flow", **fields):
    steps = [{"id": "work", "title": "Work", "prompt": "Do the work."}]
    head = {"id": workflow_id, "name": name, "description": "For a test.", "version": "1.0.0"}
    return head | {"steps": steps} | fields


def put(path, content):
    """Write a file and its parent folders. Content that is not text is written as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def settled(path):
    """Wait until the file is old enough for its contents to be cached."""
    eventually(lambda: time.time() - path.stat().st_ctime > 0.1)


def catalog_in(tmp_path, *, attended=False, **environ):
    """A catalog whose home is `tmp_path/home`."""
    environ = {"WORKRAIL_HOME": tmp_path / "home"} | environ
    settings = load_settings({name: str(value) for name, value in environ.items()})
    return Catalog(settings, attended=attended)


def own(listing):
    """The names of the workflows that are not bundled, by id."""
    return {i.workflow.id: i.workflow.name for i in listing.workflows if i.source.kind != "bundled"}


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = [tool("git"), "-C", directory, *identity, *arguments]
    subprocess.run(command, env=env, check=True, capture_output=True)


def commit(repository, files, branch="main"):
    """Commit files to a repository, creating it if necessary."""
    for name, content in files.items():
        put(repository / name, content)
    git(repository, "init")
    git(repository, "checkout", "-B", branch)
    git(repository, "add", "--all")
    git(repository, "commit", "--message", "Change the workflows")
    return repository


@contextmanager
def serving(handler):
    """The URL of a loopback server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
