"""The steps of a release, on the repository in the current directory.

Each step asks git and GitHub what is still missing and keeps no state, so any run may be repeated.
The commits decide the version, and CHANGELOG.md holds the notes.

python-semantic-release parses the commits. Its own `version` command is not used, since it can cap
a breaking change only below 1.0 and cannot resume a half-finished release.
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import requests
from requests.adapters import HTTPAdapter
from semantic_release import LevelBump, Version
from semantic_release.commit_parser.conventional import (
    ConventionalCommitParser,
    ConventionalCommitParserOptions,
)
from urllib3 import Retry

VERSION_FILE = Path("workrail_actors/__init__.py")
VERSION = re.compile(r'(?<=^__version__ = ")[^"]+', re.MULTILINE)
CHANGELOG = Path("CHANGELOG.md")
UNRELEASED = "## Unreleased"
NO_NOTES = "The changelog has no entry for this release."
BRANCH = "chore/release-"
BOT = "github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com"
TYPES = (
    "feat",
    "fix",
    "perf",
    "revert",
    "build",
    "chore",
    "ci",
    "docs",
    "refactor",
    "style",
    "test",
)
PARSER = ConventionalCommitParser(
    ConventionalCommitParserOptions(
        minor_tags=("feat",), patch_tags=("fix", "perf", "revert"), allowed_tags=TYPES
    )
)


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode:
        output = (done.stdout + done.stderr).strip()
        raise click.ClickException(f"`{' '.join(map(str, command))}` failed:\n{output}")
    return done.stdout.strip()


def git(*arguments: str | Path) -> str:
    return run("git", "-c", f"user.name={BOT[0]}", "-c", f"user.email={BOT[1]}", *arguments)


def required(variable: str) -> str:
    if not os.environ.get(variable):
        raise click.ClickException(
            f"{variable} is not set. The Release workflow runs this step; here, use --dry-run."
        )
    return os.environ[variable]


# Working out the next release


@dataclass(frozen=True, slots=True)
class Release:
    """A release that is due. `changelog` is the whole file, with the notes under this version."""

    version: str
    notes: str
    changelog: str


def tags() -> list[str]:
    """The release tags in HEAD's history, oldest first."""
    names = git("tag", "--merged", "HEAD", "--sort=version:refname").split()
    return [name for name in names if re.fullmatch(r"v\d+\.\d+\.\d+", name)]


def written_version() -> str:
    return str(VERSION.findall(VERSION_FILE.read_text(encoding="utf-8"))[0])


def next_version() -> str | None:
    """The version that the commits since the last tag call for, or None if no release is due."""
    if git("rev-parse", "--is-shallow-repository") == "true":
        raise click.ClickException("This clone lacks history. Run `git fetch --unshallow --tags`.")
    last = tags()[-1:]
    log = git("log", "--no-merges", "--reverse", "-z", "--format=%B", "HEAD", "--not", *last, "--")
    changes = [change for text in log.split("\0") if (change := PARSER.parse_message(text))]
    level = max((change.bump for change in changes), default=LevelBump.NO_RELEASE)
    if level is LevelBump.NO_RELEASE:
        return None
    if not last:
        return written_version()
    if os.environ.get("WORKRAIL_ALLOW_MAJOR_RELEASE") != "true":
        level = min(level, LevelBump.MINOR)
    return str(Version.parse(last[0].removeprefix("v")).bump(level))


def next_release() -> Release | None:
    """The release that is due. Its notes are all entries above the newest tagged version.

    That includes the entries of a version whose bump was merged but never tagged.
    """
    if (version := next_version()) is None:
        return None
    text = CHANGELOG.read_text(encoding="utf-8") if CHANGELOG.exists() else ""
    introduction, *sections = re.split(r"^(?=## )", text, flags=re.MULTILINE)
    if not sections or sections[0].splitlines()[0].strip() != UNRELEASED:
        raise click.ClickException(
            f"{CHANGELOG} must have `{UNRELEASED}` as its first section. Add that heading."
        )
    tagged = {f"## {tag.removeprefix('v')}" for tag in tags()}
    entries = []
    while sections and sections[0].splitlines()[0].strip() not in tagged:
        entries.append(sections.pop(0).partition("\n")[2].strip())
    notes = "\n\n".join(filter(None, entries))
    parts = introduction.strip(), UNRELEASED, f"## {version}", notes, "".join(sections).strip()
    return Release(version, notes or NO_NOTES, "\n\n".join(filter(None, parts)) + "\n")


# Tagging and publishing it


def github(method: str, path: str, **options: Any) -> Any:
    """Call GitHub's API. Return the response's JSON, or None when a GET finds nothing."""
    url = f"{required('GITHUB_API_URL')}/repos/{required('GITHUB_REPOSITORY')}/{path}"
    headers = {"Authorization": f"Bearer {required('GH_TOKEN')}"}
    # A merge gets 405 or 409 until GitHub has caught up with a push. No POST is repeated.
    retry = Retry(5, backoff_factor=1, status_forcelist=(405, 409, 502, 503), raise_on_status=False)
    with requests.Session() as session:
        session.mount(url, HTTPAdapter(max_retries=retry))
        try:
            answer = session.request(method, url, headers=headers, timeout=60, **options)
        except requests.RequestException as error:
            raise click.ClickException(f"{method} {url}: {error}. Rerun the workflow.") from error
    if (method, answer.status_code) == ("GET", 404):
        return None
    if not answer.ok:
        raise click.ClickException(
            f"{method} {url} gave {answer.status_code}: {answer.text}\n"
            "Check the repository's set-up against docs/releasing.md, then rerun the workflow."
        )
    return answer.json()


def check_out_main() -> None:
    git("fetch", "--tags", "origin", "+refs/heads/main:refs/remotes/origin/main")
    git("checkout", "--detach", "refs/remotes/origin/main")


def changelog_entries(commit: str) -> list[str]:
    """The changelog's lines, without the version headings and blank lines that a bump moves."""
    lines = git("show", f"{commit}:{CHANGELOG}").splitlines()
    return [line for line in lines if line.strip() and not line.startswith("## ")]


def is_tested(tested: str) -> bool:
    """Whether HEAD is what CI passed, apart from a bump, on which no CI runs."""
    ignore_version = "--ignore-matching-lines=^__version__ = "
    changed = git("diff", ignore_version, tested, "HEAD", "--", f":!{CHANGELOG}")
    if changed or changelog_entries(tested) != changelog_entries("HEAD"):
        click.echo(f"main has changed since {tested}. Its own green CI run will release it.")
        return False
    return True


def is_bumped(release: Release) -> bool:
    changelog = CHANGELOG.read_text(encoding="utf-8")
    return (written_version(), changelog) == (release.version, release.changelog)


def merge_bump(release: Release) -> None:
    """Put the new version into the package and the changelog on main, through a pull request."""
    branch, title = BRANCH + release.version, f"chore(release): {release.version} [skip ci]"
    source = VERSION_FILE.read_text(encoding="utf-8")
    VERSION_FILE.write_text(VERSION.sub(release.version, source), encoding="utf-8")
    CHANGELOG.write_text(release.changelog, encoding="utf-8")
    git("commit", "--message", title, "--", VERSION_FILE, CHANGELOG)
    git("push", "--force", "origin", f"HEAD:refs/heads/{branch}")
    owner = required("GITHUB_REPOSITORY").partition("/")[0]
    left_open = github("GET", "pulls", params={"head": f"{owner}:{branch}", "base": "main"})
    fields = {"head": branch, "base": "main", "title": title, "body": release.notes}
    pull = left_open[0] if left_open else github("POST", "pulls", json=fields)
    squash = {
        "merge_method": "squash",
        "sha": git("rev-parse", "HEAD"),
        "commit_title": title,
        "commit_message": f"Merges #{pull['number']}.",
    }
    github("PUT", f"pulls/{pull['number']}/merge", json=squash)


def delete_bump_branches() -> None:
    """Delete every bump branch. That also closes the pull requests of abandoned attempts."""
    for ref in git("ls-remote", "origin", f"refs/heads/{BRANCH}*").split()[1::2]:
        if re.fullmatch(rf"refs/heads/{BRANCH}\d+\.\d+\.\d+", ref):
            # Unchecked, since GitHub may be deleting the merged branch at the same moment.
            subprocess.run(["git", "push", "--quiet", "origin", f":{ref}"])


def tag_next_release(tested: str) -> None:
    release = next_release()
    if release is None or not is_tested(tested):
        return
    if not is_bumped(release):
        merge_bump(release)
        check_out_main()
        if not is_tested(tested):
            return
        if not is_bumped(release):
            raise click.ClickException("main does not show the merged bump. Rerun the workflow.")
    delete_bump_branches()
    # The tag carries the notes to `announce`. By default git would drop headings as comments.
    tag = f"v{release.version}"
    git("tag", "--cleanup=whitespace", "--message", tag, "--message", release.notes, tag)
    git("push", "origin", f"refs/tags/{tag}")


def is_announced(tag: str) -> bool:
    return github("GET", f"releases/tags/{tag}") is not None


def build(ref: str, folder: Path) -> None:
    """Build an sdist of `ref`, and a wheel from that sdist, with the pinned tools."""
    with tempfile.TemporaryDirectory() as source:
        git("clone", "--quiet", "--depth=1", f"--branch={ref}", Path.cwd().as_uri(), source)
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)


# The command


@click.group(invoke_without_command=True, no_args_is_help=True)
@click.option("--dry-run", is_flag=True, help="Print the next version and its notes.")
@click.pass_context
def main(context: click.Context, dry_run: bool) -> None:
    """Work out the next release. The commands are the steps that GitHub Actions runs."""
    if dry_run and context.invoked_subcommand:
        raise click.UsageError("--dry-run takes no command.")
    if dry_run:
        release = next_release()
        click.echo(f"{release.version}\n\n{release.notes}" if release else "No release is due.")


@main.command()
@click.argument("title")
def check_title(title: str) -> None:
    """Fail unless TITLE is a Conventional Commit."""
    if PARSER.parse_message(title) is None:
        raise click.ClickException(
            f"{title!r} is not a Conventional Commit. Write `type: summary` or "
            f"`type(scope): summary`, where type is one of {', '.join(TYPES)}."
        )


@main.command()
@click.argument("tested")
def prepare(tested: str) -> None:
    """Bump and tag main, whose commit TESTED passed CI, and build each unannounced tag in dist/."""
    output = Path(required("GITHUB_OUTPUT"))
    check_out_main()
    tag_next_release(tested)
    unfinished = [tag for tag in tags() if not is_announced(tag)]
    for tag in unfinished:
        build(tag, Path("dist"))
    click.echo(f"To publish: {', '.join(unfinished) or 'nothing'}.")
    with output.open("a", encoding="utf-8") as file:
        file.write(f"tags={' '.join(unfinished)}\n")


@main.command()
@click.argument("published", metavar="TAGS")
def announce(published: str) -> None:
    """Give each of the space-separated TAGS its GitHub release, which marks it as finished."""
    for tag in published.split():
        if not is_announced(tag):
            body = git("tag", "--list", "--format=%(contents:body)", tag)
            # "legacy" keeps an older release that is finished late from becoming the latest.
            fields = {"tag_name": tag, "name": tag, "body": body, "make_latest": "legacy"}
            github("POST", "releases", json=fields)


if __name__ == "__main__":
    main(prog_name="scripts/release")
