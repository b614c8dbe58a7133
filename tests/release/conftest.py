"""A scratch project on a bare remote, a GitHub that merges into it, and the workflow's jobs."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from scripts.release import CHANGELOG, VERSION_FILE, main
from tests.support.forge import Answer, NotFound, route
from tests.support.repository import git
from tests.support.writable_forges import WritableGitHub

# Quicker than setuptools, which the package's own tests use. It names its files by the version.
BACKEND = """
import pathlib, tarfile
from workrail_actors import __version__

def build_sdist(folder, config_settings=None):
    pathlib.Path("PKG-INFO").write_text(f"Name: shop\\nVersion: {__version__}")
    with tarfile.open(f"{folder}/shop-{__version__}.tar.gz", "w:gz") as sdist:
        sdist.add(".", f"shop-{__version__}")
    return f"shop-{__version__}.tar.gz"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    pathlib.Path(folder, name := f"shop-{__version__}-py3-none-any.whl").touch()
    return name
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'

# Refuses a push to main, and to the refs that the file `refused` has a pattern for.
PROTECTION = """#!/bin/sh
case $1 in refs/heads/main | $(cat refused)) exit 1 ;; esac
"""


class Project(WritableGitHub):
    def __init__(self, root):
        super().__init__()
        self.root, self.bare, self.work = root, root / "remote.git", root / "work"
        self.repo, self.releases, self.index = self, {}, set()
        self.before_merge = lambda: None
        git(root, "init", "--bare", "--initial-branch=main", self.bare)
        (self.bare / "hooks/update").write_text(PROTECTION)
        (self.bare / "hooks/update").chmod(0o755)
        self.refuse_pushes("")
        git(root, "clone", self.bare, self.work)
        (self.work / VERSION_FILE).parent.mkdir()
        (self.work / "backend.py").write_text(BACKEND)
        (self.work / "pyproject.toml").write_text(PYPROJECT)

    # What maintainers do

    def begin(self, version, tagged=True):
        (self.work / VERSION_FILE).write_text(f'"""A shop."""\n\n__version__ = "{version}"\n')
        earlier = f"\n## {version}\n\nEarlier.\n" if tagged else ""
        (self.work / CHANGELOG).write_text(f"# Changelog\n\n## Unreleased\n{earlier}")
        self.land("chore: begin")
        if tagged:
            git(self.work, "tag", f"v{version}")
            git(self.work, "push", "origin", f"v{version}")
            self.releases[f"v{version}"] = "Earlier."

    def land(self, *messages, entry=None):
        """Commit to main. The entry goes at the end of the changelog's Unreleased section."""
        if entry:
            head, unreleased, *rest = re.split(r"\n(?=## )", (self.work / CHANGELOG).read_text())
            gap = "" if "\n- " in unreleased else "\n"
            sections = head, f"{unreleased}{gap}- {entry}\n", *rest
            (self.work / CHANGELOG).write_text("\n".join(sections))
        for message in messages:
            (self.work / "change").write_text(str(next(self.ids)))
            git(self.work, "add", ".")
            git(self.work, "commit", "--cleanup=verbatim", "--message", message)
        return self._move_main()

    def _move_main(self):
        git(self.bare, "fetch", self.work, "main:main")
        return self.tip("main")

    def refuse_pushes(self, pattern):
        (self.bare / "refused").write_text(pattern)

    def mend(self):
        super().mend()
        self.refuse_pushes("")

    # What there is to see

    def tip(self, ref):
        return git(self.bare, "rev-parse", f"{ref}^{{commit}}")

    def refs(self):
        return git(self.bare, "for-each-ref", "--format=%(refname:short)").split()

    def changelog(self, ref="main"):
        return git(self.bare, "show", f"{ref}:{CHANGELOG}")

    def subjects(self):
        return git(self.bare, "log", "--reverse", "--format=%s", "main").splitlines()

    # The workflow

    def script(self, *arguments, cwd=None, **variables):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"} | variables
        with mock.patch.dict(os.environ, env, clear=True), contextlib.chdir(cwd or self.work):
            return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def _job(self, *arguments):
        """In a new checkout, as on a runner. Gives that, or None if the job failed."""
        checkout = Path(tempfile.mkdtemp(dir=self.root))
        git(self.root, "clone", self.bare, checkout)
        self.last_job = self.script(
            *arguments,
            cwd=checkout,
            GH_TOKEN=self.token,
            GITHUB_API_URL=self.api_url,
            GITHUB_REPOSITORY=self.name,
            GITHUB_OUTPUT=str(checkout / "output"),
        )
        return None if self.last_job.exit_code else checkout

    def run_workflow(self, tested, index_is_up=True):
        """Whether the run was green."""
        if not (checkout := self._job("prepare", tested)):
            return False
        if not (tags := (checkout / "output").read_text().strip().removeprefix("tags=")):
            return True
        if not index_is_up:
            return False
        self.index |= {file.name for file in (checkout / "dist").iterdir()}
        return self.announce(tags)

    def announce(self, tags):
        return self._job("announce", tags) is not None

    # GitHub

    @route("GET", "{repo}/pulls")
    def list_pulls_from(self, call):
        wanted = [p for p in self.pulls if p.open and f"acme:{p.branch}" == call.query["head"]]
        return [self.pull_json(pull) for pull in wanted]

    @route("PUT", r"{repo}/pulls/(\d+)/merge")
    def squash(self, call, number):
        pull, fields = self.find(number, pull=True), call.json
        if not pull.open or fields["sha"] != self.tip(pull.branch):
            return Answer(422, {"message": "Not mergeable"})
        self.before_merge()
        git(self.work, "fetch", "origin", pull.branch)
        git(self.work, "merge", "--squash", "FETCH_HEAD")
        git(self.work, "commit", "-m", fields["commit_title"], "-m", fields["commit_message"])
        pull.open = False
        return {"merged": True, "sha": self._move_main(), "message": "Merged"}

    @route("GET", "{repo}/releases/tags/(.+)")
    def get_release(self, call, tag):
        if tag not in self.releases:
            raise NotFound
        return {"tag_name": tag}

    @route("POST", "{repo}/releases")
    def create_release(self, call):
        tag = call.json["tag_name"]
        if tag in self.releases or tag not in self.refs():
            return Answer(422, {"message": "Validation Failed"})
        self.releases[tag] = call.json["body"]
        return Answer(201, {"tag_name": tag})


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project
