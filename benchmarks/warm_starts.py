"""Benchmark of warm starts, on a real npm project and a real pip project.

It first clones each project and downloads its packages. The runs then install those from an index
on loopback, which counts downloads. It sends no cache headers, except in `pip`.
"""

import subprocess
import sys
import time

from benchmarks.measurements import Figure, all_ended, settle, start_warm
from tests.support.model import advance, bash, results
from tests.support.package_index import PackageIndex
from tests.support.repository import git
from tests.support.sandboxes import PATH
from tests.support.waiting import eventually

_TEST_TOOLS = "pytest", "freezegun"


def npm(site):
    def publish(index, folder):
        _run(site, "npm", "ci", "--ignore-scripts", "--cache", folder)
        for file in folder.glob("_cacache/content-v2/*/*/*/*"):
            if (content := file.read_bytes()).startswith(b"\x1f\x8b"):  # gzip
                index.add_npm_tarball(content)

    commit = "01e105a30fd06e248bc8ac73c4adb34a63d4114a"
    yield from _measure(site, "nodejs/llhttp", commit, publish, ["npm ci"], "npx tsc --version")


def pip(site):
    """From an index that lets pip cache its files, as the public one does."""
    yield from _pip(site, {"Cache-Control": "max-age=365000000, immutable, public"})


def pip_uncached(site):
    yield from _pip(site, {})


def _pip(site, file_headers):
    def publish(index, folder):
        index.file_headers = file_headers
        wanted = *_TEST_TOOLS, "flit_core<4"  # the project's build backend
        _run(site, sys.executable, "-m", "pip", "download", "--dest", folder, *wanted)
        for file in folder.iterdir():
            index.add_python_file(file.name, file.read_bytes())

    commit = "672971d66a2ef9f85151e53283113f33d642dabd"
    setup = ["python3 -m venv .venv", f".venv/bin/pip install -e . {' '.join(_TEST_TOOLS)}"]
    yield from _measure(site, "pallets/itsdangerous", commit, publish, setup, ".venv/bin/pytest -q")


def _run(site, *command):
    """Run a command with the user's own settings for git and the package managers."""
    subprocess.run(command, cwd=site.workspace, check=True, capture_output=True)


def _measure(site, project, commit, publish, setup, command):
    index = site.cleanup.enter_context(PackageIndex(site.root))
    try:
        _run(site, "git", "clone", f"https://github.com/{project}", ".")
        git(site.workspace, "checkout", "-B", "main", commit)
        git(site.workspace, "remote", "remove", "origin")
        publish(index, site.root / "downloads")
    except (OSError, subprocess.CalledProcessError) as error:
        yield Figure(project, f"not available: {error}")
        return
    site.env |= index.trust | {"PATH": PATH}
    site.trigger(workflowId=site.workflow("one-step", "Do it."), setup=setup, env=index.settings)
    start_warm(site)

    def start(goal):
        """The seconds from a webhook to the first model request, and the packages downloaded."""
        site.model.asked.clear()
        index.received.clear()
        began = time.time()
        run_id = site.submit(goal, bash(f"{command} && echo works"), advance())
        eventually(lambda: all_ended(site))
        assert site.run(run_id).state == "success", site.output()
        assert results(site.model.last(goal))[0]["content"].endswith("works\n")
        eventually(lambda: not (site.state / "runs" / run_id).exists())
        settle(site.process.pid)
        return site.model.asked[0] - began, index.downloads

    cold_s, had = start("First.")
    yield Figure(f"{project}: first run", f"{cold_s:.1f} s, {len(had)} downloads")
    warm_s, downloads = sorted(start(f"Again {number}.") for number in range(3))[1]
    measured = f"{warm_s:.2f} s: {cold_s / warm_s:.0f} times sooner, {len(downloads)} downloads"
    yield Figure(f"{project}: on the same base", measured, "5 times")
    (site.workspace / "NEWS.md").write_text("Something new.\n")
    git(site.workspace, "add", "NEWS.md")
    git(site.workspace, "commit", "--message", "Add news")
    newer_s, downloads = start("Newer.")
    measured = " ".join([f"{newer_s:.1f} s, {len(downloads)} downloads", *downloads[:3]])
    yield Figure(f"{project}: on a newer base", measured, "0 downloads")
