"""Merging the base into a pull request's head, by the host or by the agent.

A commit that holds the merge with its conflict markers is what the agent's work is compared with,
so that its change is only the resolution. That commit is never pushed: the run's own commit takes
its two parents.
"""

from workrail_actors.git import Git, GitFailed
from workrail_actors.workspace.git.mirror import GITLINK_MODE
from workrail_actors.workspace.git.record import DEFAULT_AUTHOR, RunRecord


def merged_tree(git: Git, head: str, base: str) -> tuple[str, list[str]]:
    """The merge's tree, and the paths that conflict. Raises GitFailed, as before git 2.39."""
    options = "--stdin", "--name-only", "--no-messages"
    try:
        _, tree, *paths = git.names("merge-tree", *options, stdin=f"{head} {base}\n")
    except GitFailed as error:
        if "usage: git merge-tree" not in str(error):
            raise
        raise GitFailed("A merge needs git 2.39 or later, and the host's is older.") from error
    return tree, [*dict.fromkeys(filter(None, paths))]


def start_merge(git: Git, head: str, base: str) -> str:
    """Commit the merge as git leaves it. The message lists the conflicts, for the agent."""
    tree, paths = merged_tree(git, head, base)
    message = "\n".join(["Unresolved merge", "", "Conflicts:", *paths, ""])
    git = git.configured(*DEFAULT_AUTHOR.items())
    return git("commit-tree", "-p", head, "-p", base, tree, stdin=message)


def holds_base(record: RunRecord, tree: str, head: str, base: str) -> bool:
    """Whether the files hold all that is new on the base, as after `git merge --squash`."""
    if tree == record.tree_of(head):
        return False
    try:
        return merged_tree(record.git, record.commit(tree, head, "Files", {}), base) == (tree, [])
    except GitFailed:
        return False


def with_merged_submodules(record: RunRecord, tree: str, head: str, merge: str) -> str:
    """`tree` with the submodules' commits of the merge, which a run's files do not show."""
    fields = record.git.names("diff-tree", "-r", "-z", head, merge)
    changed = zip(fields[::2], fields[1::2], strict=True)
    moved = {path for modes, path in changed if GITLINK_MODE in modes[1:].split()[:2]}
    if not moved:
        return tree
    return record.tree_of(record.combine(record.commit(tree, head, "Files", {}), merge, moved))


def unmarked_conflicts(git: Git, head: str, base: str) -> list[str]:
    """The conflicts that no marker shows, as in a binary file or one that a side has deleted."""
    tree, paths = merged_tree(git, head, base)
    marked = with_markers(git, tree, head, base)
    return [path for path in paths if path not in marked]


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
