"""The package as users get it.

A clean environment is given the declared dependencies and nothing else. They are linked from this
environment and not downloaded, which needs no network and saves a minute.
"""

import ast
import contextlib
import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scripts.release import build
from tests.support.editors import Desk
from tests.support.repository import git
from workrail_actors import __version__

ROOT = Path(__file__).parents[2]


def needs(name, extras=()):
    """The requirements of an installed package that apply on this platform."""
    return [
        need
        for need in map(Requirement, metadata.requires(name) or ())
        if not need.marker or any(need.marker.evaluate({"extra": e}) for e in ("", *extras))
    ]


def link(name, folder, extras=()):
    """Put a package of this environment in the folder, with all that it requires."""
    package = metadata.distribution(name)
    for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        with contextlib.suppress(FileExistsError):
            (folder / top).symlink_to(package.locate_file(top))
    for need in needs(name, extras):
        link(need.name, folder, need.extras)


@pytest.fixture
def source(tmp_path):
    """A repository of this checkout as it is now, with what is not yet committed."""
    copy = tmp_path / "source"
    listed = git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git(copy, "init", "--initial-branch=main")
    git(copy, "add", ".")
    git(copy, "commit", "--message", "Everything")
    return copy


def install(what, root):
    """Gives the folder of the new environment's commands."""
    venv.create(root / "env", symlinks=True)
    (packages,) = root.glob("env/lib/*/site-packages")
    for need in needs("workrail-actors"):
        link(need.name, packages, need.extras)
    (root / "backend").mkdir()
    link("setuptools", root / "backend")
    pip = [sys.executable, "-m", "pip", "--python", root / "env/bin/python", "install"]
    done = subprocess.run(
        [*pip, "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile", what],
        env={"PATH": os.environ["PATH"], "PYTHONPATH": str(root / "backend")},
        cwd=root,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return root / "env/bin"


def assert_both_commands_work(commands):
    (commands.parents[1] / "desk").mkdir()
    desk = Desk(commands.parents[1] / "desk")
    with desk.cleanup:
        demo = desk.run([commands / "worktrain", "demo"], stdout=subprocess.PIPE, text=True)
        shown, _ = demo.communicate()
        assert (demo.returncode, "\nOK\n" in shown) == (0, True), shown

        editor = desk.editor(command=[commands / "workrail"]).greet()
        assert editor.start("wr.coding-task")["continueToken"]
        assert not editor.serves_itself
        assert editor.leave() == 0


def test_the_wheel_built_from_the_sdist_holds_every_file_and_works(source, tmp_path):
    with contextlib.chdir(source):
        build("main", tmp_path)
    stem = f"workrail_actors-{__version__}"
    wheel = tmp_path / f"{stem}-py3-none-any.whl"
    with tarfile.open(tmp_path / f"{stem}.tar.gz") as sdist, zipfile.ZipFile(wheel) as archive:
        in_sdist = {name.removeprefix(f"{stem}/") for name in sdist.getnames()}
        samples = f"{stem}.data/data/share/workrail-actors/"
        in_wheel = {name.replace(samples, "conf/") for name in archive.namelist()}

    wanted = set(git(source, "ls-files", "workrail_actors", "conf").splitlines())
    assert {*wanted, "CHANGELOG.md", "Containerfile", ".dockerignore"} - in_sdist == set()
    assert {name for name in in_wheel if ".dist-info/" not in name} == wanted
    assert_both_commands_work(install(wheel, tmp_path))


def test_an_install_from_a_git_url_works(source, tmp_path):
    commands = install(f"git+{source.as_uri()}", tmp_path)
    shutil.rmtree(source)

    assert_both_commands_work(commands)


def test_the_declared_dependencies_are_the_imported_ones():
    modules = {"httptools"}  # uvicorn imports it for the protocol class that we extend
    for path in (ROOT / "workrail_actors").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Import(names=names):
                    modules |= {alias.name.partition(".")[0] for alias in names}
                case ast.ImportFrom(module=str(module), level=0):
                    modules.add(module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, "workrail_actors"}
    providers = metadata.packages_distributions()
    imported = {canonicalize_name(providers.get(module, [module])[0]) for module in modules}

    required = map(Requirement, metadata.requires("workrail-actors"))
    declared = {canonicalize_name(r.name) for r in required if '"dev"' not in str(r.marker)}
    assert imported == declared
