"""The hidden line in everything that we post.

It tells our posts from the operator's own when both use one account, and shows after a lost
reply whether a post was made. Anyone can type one, so it proves nothing about the author.
"""

import re

# A whole line: a reply that quotes one of our posts has "> " in front, and is not ours.
_MARKER = re.compile(r"^<!-- worktrain:([\w-]+):[\w.:-]+ -->\r?$", re.MULTILINE | re.ASCII)


def marker(run_id: str, purpose: str) -> str:
    """`purpose`, such as `status` or `finding:3`, is letters, digits and `_.:-`."""
    return f"<!-- worktrain:{run_id}:{purpose} -->"


def marked(body: str, run_id: str, purpose: str) -> str:
    return f"{body.rstrip()}\n\n{marker(run_id, purpose)}"


def marked_run(body: str) -> str | None:
    """The run that posted this. The last marker counts, as the model wrote what is above it."""
    runs: list[str] = _MARKER.findall(body)
    return runs[-1] if runs else None
