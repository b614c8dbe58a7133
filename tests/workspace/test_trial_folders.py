"""A trial that starts from the spare has exactly the files of one that is written anew."""

import subprocess

import pytest

from tests.support.repository import Repository
from tests.workspace.git.test_clone import FILES, made
from workrail_actors.workspace.environment import Environment
from workrail_actors.workspace.git.candidate import Revision
from workrail_actors.workspace.trial_folders import TrialFolders

SETUP = """mkdir -p deps/a deps/b deps/empty build ~/cache; echo a > deps/a/f; echo b > deps/b/f
ln -s deps lib; touch build/out docs/built ~/cache/f $TMPDIR/f"""
CHANGES = [
    "echo new > app.py; chmod +x run.sh; rm moved.txt; mkdir src; touch src/new",
    "rm -r docs app.py; ln -s .. docs; mkdir app.py; touch app.py/inner",
    "rm -r build lib; echo file > build; mkdir lib; touch lib/f; echo mine > deps/a/f",
    "echo '* text eol=crlf' > .gitattributes",
]
CHECKS = [
    "touch new deps/a/new ~/new $TMPDIR/new; mkdir -p src deps/c; git init -q deps/b",
    "for f in app.py deps/a/f; do cp -p $f x; tr a-z A-Z < x > $f; touch -r x $f; done",
    "mv deps/a x; mv deps/b deps/a; mv x deps/b",
    "rm -r deps/empty docs/* ~/cache; chmod 500 deps/a; chmod +x deps/b/f; ln app.py link",
    "mv deps ~/moved; ln -s ~/moved deps; rm -r $TMPDIR; ln -s $PWD $TMPDIR",
]


class Run:
    def __init__(self, root):
        self.clone = made(Repository(root, root / "clone", FILES))
        self.scratch, self.folder = root / "scratch", self.clone.spec.folder
        environment = Environment(self.scratch, self.folder)
        self.shell(SETUP)
        environment.capture(self.clone.files)
        self.trials = TrialFolders(self.clone, self.scratch)
        self.start = self.revision("git clean -qfd")

    def shell(self, script):
        env = f"export HOME={self.scratch}/home TMPDIR={self.scratch}/tmp\n"
        argv = ["bash", "-ec", env + script]
        return subprocess.run(argv, cwd=self.folder, check=True, stdout=subprocess.PIPE).stdout

    def revision(self, script):
        self.shell(script)
        record, tree = self.clone.record, self.clone.snapshot()
        return Revision(record.commit(tree, self.clone.spec.start, "Work", {}), tree)

    def files(self, revision, script=":", is_candidate=False):
        """What a trial finds, before it runs the script."""
        with self.trials.in_place(revision, is_candidate=is_candidate):
            found = {
                path: (
                    path.lstat().st_mode,
                    path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
                )
                for top in (self.folder, self.scratch / "home", self.scratch / "tmp")
                for path in top.rglob("*")
                if path != self.folder / ".git/index"
            }
            self.written_at = (self.folder / "moved.txt").exists() and self.ctime(self.folder)
            self.shell(script)
        return found

    def ctime(self, folder):
        return (folder / "moved.txt").stat().st_ctime_ns


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


@pytest.mark.parametrize("change", CHANGES)
def test_a_spare_is_turned_into_another_commit_and_back(run, change):
    changed = run.revision(f"{SETUP}; {change}")
    expected = [run.files(each, is_candidate=True) for each in (changed, run.start)]

    run.trials.prepare()

    assert [run.files(changed, is_candidate=True), run.files(run.start)] == expected


@pytest.mark.parametrize("check", CHECKS)
def test_a_comparison_reuses_the_last_trials_files_and_nothing_that_a_check_did(run, check):
    expected, written_at = run.files(run.start, check), run.written_at

    assert (run.files(run.start), run.written_at) == (expected, written_at)


def test_a_candidate_gets_the_spare_only_if_no_command_has_run_in_it(run):
    run.trials.prepare()
    run.trials.wait_until_prepared()
    prepared_at = run.ctime(run.scratch / "spare/files")

    run.files(run.start, is_candidate=True)
    assert run.written_at == prepared_at
    run.files(run.start, is_candidate=True)
    assert run.written_at != prepared_at


def test_setup_builds_a_lost_environment_in_a_new_checkout(run):
    run.files(run.start)
    run.shell(f"cd {run.scratch}; rm -r environment; ln -s deleted-cache environment")

    assert run.folder / "deps" not in run.files(run.start)


def test_a_spare_that_cannot_be_finished_takes_no_space(run):
    run.shell(f"rm -r {run.scratch}/environment/home")

    run.trials.prepare()
    run.trials.wait_until_prepared()

    assert not (run.scratch / "spare").exists()
