"""A container image made of this machine's files, in a podman store of the tests' own."""

import atexit
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.waiting import lacking, tool

IMAGE = "localhost/worktrain-test:1"
# With this set, the backends' tests run in the image, to which this machine's tools are lent.
WHOLE_SUITE = bool(os.environ.get("TEST_IN_IMAGE"))
_TOOLS = ("/usr", "/etc/alternatives", sys.prefix, sys.base_prefix) if WHOLE_SUITE else ()
_PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin" if WHOLE_SUITE else "/bin"
# These work inside another container too, where crun and systemd often do not.
_ENGINE = '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
_STORAGE = '[storage]\ndriver = "vfs"\ngraphroot = "{0}/images"\nrunroot = "{0}/run"\n'


@functools.cache
def engine_env():
    """The variables with which podman finds IMAGE. That has BusyBox and git, and no Bash."""
    podman, busybox, _ = tool("podman"), tool("busybox"), tool("runc")
    folder = Path(tempfile.mkdtemp(prefix="images-"))
    folder.chmod(0o755)
    volumes = json.dumps([f"{path}:{path}:ro" for path in dict.fromkeys(_TOOLS)])
    (folder / "containers.conf").write_text(f"{_ENGINE}[containers]\nvolumes = {volumes}\n")
    (folder / "storage.conf").write_text(_STORAGE.format(folder))
    env = {
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
    }
    env |= {name: os.environ[name] for name in os.environ.keys() & {"XDG_RUNTIME_DIR"}}
    run = functools.partial(subprocess.run, capture_output=True, text=True)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    programs = {"bin/busybox": busybox, "bin/git": tool("git")}
    libraries = re.findall(r"(/\S+) \(", run(["ldd", *programs.values()]).stdout)
    # A git from another prefix looks for its libraries in ../lib.
    files = programs | {at: path for path in libraries for at in (path, f"lib/{Path(path).name}")}
    with tarfile.open(folder / "root.tar", "w", dereference=True) as archive:
        for name, source in files.items():
            archive.add(source, name)
        for name in set(run([busybox, "--list"]).stdout.split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
    changes = [
        "--change=ENV FROM_IMAGE=yes",
        f"--change=ENV PATH=/tools:{_PATH}",
        "--change=VOLUME /data",
    ]
    made = run([podman, "import", *changes, folder / "root.tar", IMAGE], env=os.environ | env)
    return lacking(made.stderr) if made.returncode else env
