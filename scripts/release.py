"""The steps of a release, on the repository in the current directory.

Each step asks git and GitHub what is still missing and keeps no state, so any run may be repeated.
python-semantic-release reads the commits and counts the version. Its own `version` command is not
used, since it can cap a breaking change only below 1.0 and cannot take up a half-made release.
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
from semantic_release.commit_parser.token import ParsedMessageResult
from urllib3 import Retry

VERSION_FILE = Path("workrail_actors/__init__.py")
VERSION = re.compile(r'(?<=^__version__ = ")[^"]+', re.MULTILINE)
BRANCH = "chore/release-"
BOT = "github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com"
HEADINGS = {"feat": "Features", "fix": "Fixes", "perf": "Performance", "revert": "Reverts"}
TYPES = (*HEADINGS, "build", "chore", "ci", "docs", "refactor", "style", "test")
PARSER = ConventionalCommitParser(
    ConventionalCommitParserOptions(
        minor_tags=("feat",), patch_tags=("fix", "perf", "revert"), allowed_tags=TYPES
    )
)


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    if done.returncode:
        said = (done.stdout + done.stderr).strip()
        raise click.ClickException(f"`{' '.join(map(str, command))}` failed:\n{said}")
    return done.stdout.strip()


def git(*arguments: str | Path) -> str:
    return run("git", "-c", f"user.name={BOT[0]}", "-c", f"user.email={BOT[1]}", *arguments)


def required(variable: str) -> str:
    if not os.environ.get(variable):
        raise click.ClickException(
            f"{variable} is not set. The Release workflow runs this step; here, use --dry-run."
        )
    return os.environ[variable]


# What the commits call for


@dataclass(frozen=True, slots=True)
class Release:
    version: str
    notes: str


def tags() -> list[str]:
    """The release tags in HEAD's history, oldest first."""
    names = git("tag", "--merged", "HEAD", "--sort=version:refname").split()
    return [name for name in names if re.fullmatch(r"v\d+\.\d+\.\d+", name)]


def written_version() -> str:
    return str(VERSION.findall(VERSION_FILE.read_text(encoding="utf-8"))[0])


def next_release() -> Release | None:
    if git("rev-parse", "--is-shallow-repository") == "true":
        raise click.ClickException("This clone lacks history. Run `git fetch --unshallow --tags`.")
    last = tags()[-1:]
    log = git("log", "--no-merges", "--reverse", "-z", "--format=%B", "HEAD", "--not", *last, "--")
    changes = [change for text in log.split("\0") if (change := PARSER.parse_message(text))]
    level = max((change.bump for change in changes), default=LevelBump.NO_RELEASE)
    if level is LevelBump.NO_RELEASE:
        return None
    if not last:
        return Release(written_version(), "The first release.")
    if os.environ.get("WORKRAIL_ALLOW_MAJOR_RELEASE") != "true":
        level = min(level, LevelBump.MINOR)
    return Release(str(Version.parse(last[0].removeprefix("v")).bump(level)), notes(changes))


def notes(changes: list[ParsedMessageResult]) -> str:
    sections: dict[str, list[str]] = {name: [] for name in ("Breaking changes", *HEADINGS.values())}
    for change in changes:
        scope = change.scope and f"**{change.scope}:** "
        pull = change.linked_merge_request and f" ({change.linked_merge_request})"
        entry = f"- {scope}{''.join(change.descriptions[:1])}{pull}"
        if change.bump is LevelBump.MAJOR:
            sections["Breaking changes"].append("\n  ".join([entry, *change.breaking_descriptions]))
        elif change.type in HEADINGS:
            sections[HEADINGS[change.type]].append(entry)
    return "\n\n".join(
        "\n".join([f"### {name}\n", *entries]) for name, entries in sections.items() if entries
    )


# Making it so


def github(method: str, path: str, **options: Any) -> Any:
    """The answer's JSON; or None when a GET finds nothing."""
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


def is_tested(tested: str) -> bool:
    """Whether HEAD holds what CI passed, its version aside: no CI runs on a bump."""
    if git("diff", "--ignore-matching-lines=^__version__ = ", tested, "HEAD", "--"):
        click.echo(f"main has changed since {tested}. Its own green CI run will release it.")
        return False
    return True


def merge_bump(release: Release) -> None:
    branch, title = BRANCH + release.version, f"chore(release): {release.version} [skip ci]"
    source = VERSION_FILE.read_text(encoding="utf-8")
    VERSION_FILE.write_text(VERSION.sub(release.version, source), encoding="utf-8")
    git("commit", "--message", title, "--", VERSION_FILE)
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
    """Those of overtaken attempts too, which closes their pull requests."""
    for ref in git("ls-remote", "origin", f"refs/heads/{BRANCH}*").split()[1::2]:
        if re.fullmatch(rf"refs/heads/{BRANCH}\d+\.\d+\.\d+", ref):
            # Unchecked, since GitHub may be deleting the merged branch at the same moment.
            subprocess.run(["git", "push", "--quiet", "origin", f":{ref}"])


def tag_next_release(tested: str) -> None:
    release = next_release()
    if release is None or not is_tested(tested):
        return
    if written_version() != release.version:
        merge_bump(release)
        check_out_main()
        if not is_tested(tested):
            return
        if written_version() != release.version:
            raise click.ClickException("main does not show the merged bump. Rerun the workflow.")
    delete_bump_branches()
    # The tag carries the notes to `announce`. By default git would drop headings as comments.
    tag = f"v{release.version}"
    git("tag", "--cleanup=whitespace", "--message", tag, "--message", release.notes, tag)
    git("push", "origin", f"refs/tags/{tag}")


def is_announced(tag: str) -> bool:
    return github("GET", f"releases/tags/{tag}") is not None


def build(ref: str, folder: Path) -> None:
    """An sdist of what is committed at `ref`, and a wheel of that sdist, by the pinned tools."""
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
