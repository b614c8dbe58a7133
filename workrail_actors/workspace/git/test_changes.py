"""What a change does to the project's tests, and to the way in which its checks run."""

import configparser
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import PurePosixPath

from wcmatch import glob

from workrail_actors.git import Git
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.requirements import shortened_lists

_MARKS_PER_FILE = 100
_LARGEST_PARSED = 1 << 20  # any change to a larger project file counts as one to its checks
_TEST_PATH = re.compile(
    r"""(^|/)(tests?|specs?|testdata|e2e|__tests__|__snapshots__)/ | ^(t|testing)/
      | (^|/)(tests?([_-][^/]*)?|conftest)\.\w+$ | [._-](tests?|spec)\.\w+$
      | [a-z0-9]Tests?\.(java|kt|scala|cs|swift|php)$""",
    re.VERBOSE,
)
_CHECK_FILE = re.compile(
    r"""(^|/)( (GNU)?[Mm]akefile | [^/]*\.mk | [Jj]ustfile | Taskfile\.ya?ml | Rakefile | \.rspec
             | conftest\.py | noxfile\.py | \.?pytest\.(ini|toml) | tox\.(ini|toml) | \.coveragerc
             | (site|user)customize\.py | \.?ruff\.toml | mypy\.ini | phpunit\.xml(\.dist)?
             | (jest|vitest|playwright|cypress|karma|ava)\.(config|conf|setup)\.\w+
             | vite\.config\.\w+ | \.npmrc
             | \.mocharc(\.\w+)? | (run[_-]?)?(tests?|checks?)(\.(sh|bash))? )$""",
    re.VERBOSE,
)
_PACKAGE_FILE = re.compile(
    r"""(^|/)( pyproject\.toml | setup\.(py|cfg) | Pipfile | (requirements|constraints)[^/]*\.txt
             | requirements/[^/]+ | [^/]*[._-]requirements\.txt | package\.json
             | [^/]*\.lockb? | (package|pnpm)-lock\.\w+
             | go\.(mod|sum) | Cargo\.toml | Gemfile | composer\.json | mix\.exs | pom\.xml
             | build\.gradle(\.kts)? | [^/]*\.(csproj|gemspec) )$""",
    re.VERBOSE,
)
# Files that also hold other things, with the keys that say how checks run.
_CHECK_KEYS = {
    "package.json": ("scripts", "jest", "mocha", "ava", "vitest"),
    "pyproject.toml": ("pytest", "tox", "coverage", "ruff", "mypy", "hatch", "poe", "pdm"),
    "setup.cfg": ("tool:pytest", "tox:tox", "testenv", "coverage:run", "mypy", "flake8"),
}
# A command's program, or the script that it gives to an interpreter.
_PROGRAM = re.compile(
    r"(?:^|[;&|(])\s*(?:(?:ba|z)?sh|python[\d.]*|node|\.|source)?\s*([\w./-]+)", re.M
)
_SKIP_MARK = re.compile(
    r"""\b(mark|pytest)\.(skip|skipif|xfail|importorskip)\b | \bunittest\.(skip|expectedFailure)
      | @(skip\w*|expectedFailure|Disabled|Ignore)\b | \b(skipTest|SkipTest|markTestSkipped)\b
      | \b(it|test|describe|suite|context)(\.\w+)?\.(skip|skipIf|only|todo|failing|fails)\b
      | \{\s*(skip|todo):\s*true | \b[xf](it|describe)\s*\(
      | \bxtest\s*\( | \b(t|b|this)\.(Skip|Skipf|SkipNow|skip)\( | \#\[ignore\b | GTEST_SKIP""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class TestChanges:
    """Each list holds paths. A renamed file is in `tests` under both its names."""

    __test__ = False  # not one, though pytest would take it for one

    tests: tuple[str, ...]  # the test files that were added, changed or deleted
    rewritten: tuple[str, ...]  # existing test files that lost lines, or their names
    moved_to: tuple[str, ...]  # the new names of those that are still tests
    changes_code: bool  # whether any other file changed
    adds_test_lines: bool
    check_files: tuple[str, ...]  # changed files that say how the checks run
    package_files: tuple[str, ...]  # changed files that say what is installed
    shortened_lists: tuple[str, ...]  # lists of Python requirements that lost a package
    skip_marks: tuple[str, ...]  # as `path:line`
    knows_tests: bool  # whether any of the repository's files is known to be a test


def find_test_changes(
    git: Git, changes: Changes, test_paths: Sequence[str], checks: Sequence[str]
) -> TestChanges:
    """`test_paths` are globs that replace the usual conventions for finding tests."""
    is_test = _test_finder(test_paths)
    # A binary file counts as one line added and one deleted.
    counts = {path: lines or (1, 1) for path, lines in changes.line_counts.items()}
    paths = dict.fromkeys(path for file in changes.files for path in (file.old_path, file.path))
    tests = tuple(filter(is_test, paths))
    rewritten = tuple(
        file.old_path
        for file in changes.files
        if is_test(file.old_path)
        and file.path not in changes.new_paths
        and (file.deleted or counts[file.path][1] or file.path != file.old_path)
    )
    moved = (f.path for f in changes.files if f.path != f.old_path and f.old_path in rewritten)
    may_skip = {*tests, *(path for path in paths if path.endswith(".rs"))}
    every_file = () if tests else git.names("ls-tree", "-rz", "--name-only", changes.old)
    return TestChanges(
        tests=tests,
        rewritten=rewritten,
        moved_to=tuple(filter(is_test, moved)),
        changes_code=len(tests) < len(paths),
        adds_test_lines=any(
            counts[f.path][0] for f in changes.files if is_test(f.path) and not f.deleted
        ),
        check_files=tuple(_check_files(git, changes, [*paths], checks)),
        package_files=tuple(filter(_PACKAGE_FILE.search, paths)),
        shortened_lists=tuple(shortened_lists(git, changes)),
        skip_marks=tuple(_skip_marks(changes, may_skip)) if may_skip else (),
        knows_tests=bool(tests) or any(map(is_test, every_file)),
    )


def _test_finder(test_paths: Sequence[str]) -> Callable[[str], object]:
    if not test_paths:
        return _TEST_PATH.search
    names = [name.removeprefix("./").rstrip("/") for name in test_paths]
    patterns = [*names, *(f"{name}/**" for name in names)]
    return glob.compile(patterns, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.MATCHBASE).match


def _skip_marks(changes: Changes, paths: Collection[str]) -> Iterator[str]:
    marked = (
        (path, line.number)
        for path, line in changes.added_lines()
        if path in paths and _SKIP_MARK.search(line.text)
    )
    for path, marks in groupby(marked, key=lambda mark: mark[0]):
        yield from dict.fromkeys(f"{path}:{line}" for _, line in islice(marks, _MARKS_PER_FILE))
        if more := sum(1 for _ in marks):
            yield f"{path} ({more:,} more)"


def _check_files(
    git: Git, changes: Changes, paths: Sequence[str], checks: Sequence[str]
) -> Iterator[str]:
    programs = {name.removeprefix("./") for check in checks for name in _PROGRAM.findall(check)}
    named = [path for path in paths if PurePosixPath(path).name in _CHECK_KEYS]
    mixed = [path for path in named if changes.sizes[path] <= _LARGEST_PARSED]
    before, after = (git.read_files(tree, mixed) for tree in (changes.old, changes.new))
    for path in paths:
        if path in mixed:
            if _check_settings(path, before.get(path)) != _check_settings(path, after.get(path)):
                yield path
        elif path in named or _CHECK_FILE.search(path) or path in programs:
            yield path


def _check_settings(path: str, content: bytes | None) -> object:
    """The part of a project file that says how checks run; all of it, if it cannot be parsed."""
    if content is None:
        return {}
    name, text = PurePosixPath(path).name, content.decode("utf-8-sig", errors="replace")
    try:
        if name == "package.json":
            sections = json.loads(text)
        elif name == "pyproject.toml":
            sections = tomllib.loads(text).get("tool", {})
        else:
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(text)
            sections = {section: dict(parser[section]) for section in parser.sections()}
        return {key: sections[key] for key in _CHECK_KEYS[name] if key in sections}
    except (ValueError, TypeError, RecursionError, configparser.Error):
        return text
