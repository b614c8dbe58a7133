"""Merging the base into a pull request's head, for an agent to resolve the conflicts.

The run starts from a commit that holds the merge with its conflict markers, so its change is only
the resolution. That commit is never pushed: the run's own commit takes its two parents.
"""

from workrail_actors.git import Git

_IDENTITY = ("user.name", "WorkTrain"), ("user.email", "worktrain@noreply.local")


def merged_tree(git: Git, head: str, base: str) -> tuple[str, list[str]]:
    """The merge's tree, and the paths that conflict. Raises GitFailed, as before git 2.39."""
    options = "--stdin", "--name-only", "--no-messages"
    _, tree, *paths = git.names("merge-tree", *options, stdin=f"{head} {base}\n")
    return tree, [*dict.fromkeys(filter(None, paths))]


def start_merge(git: Git, head: str, base: str) -> str:
    """Commit the merge as git leaves it. The message lists the conflicts, for the agent."""
    tree, paths = merged_tree(git, head, base)
    message = "\n".join(["Unresolved merge", "", "Conflicts:", *paths, ""])
    return git.configured(*_IDENTITY)("commit-tree", "-p", head, "-p", base, tree, stdin=message)


def with_markers(git: Git, tree: str, head: str, base: str) -> list[str]:
    """The files of `tree` that have more conflict markers than the two sides account for."""

    def counts(pattern: str, revision: str) -> dict[str, int]:
        found = git.ask("grep", "-zacE", pattern, revision) or ""
        entries = (line.rpartition("\0") for line in found.split("\n") if "\0" in line)
        return {name.removeprefix(f"{revision}:"): int(count) for name, _, count in entries}

    marked = set()
    # A line of equals signs also underlines a heading, and each side may have added one.
    for pattern, adds_up in ("^(<{7}|>{7})( |$)", False), ("^={7}\r?$", True):
        sides = counts(pattern, head), counts(pattern, base)
        for path, count in counts(pattern, tree).items():
            before = [side.get(path, 0) for side in sides]
            if count > (sum(before) if adds_up else max(before)):
                marked.add(path)
    return sorted(marked)
