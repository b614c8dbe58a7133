"""The marker in each of WorkTrain's posts.

The marker is a hidden line. It tells WorkTrain's posts from the operator's when both use one
account, and shows whether a post was made if the response was lost. Anyone can type one, so it
proves nothing about the author.
"""

import re

# Only a whole line matches, so that a reply which quotes the marker after "> " does not.
_MARKER = re.compile(r"^<!-- worktrain:([\w-]+):[\w.:-]+ -->\r?$", re.MULTILINE | re.ASCII)


def marker(run_id: str, purpose: str) -> str:
    """`purpose`, such as `status` or `finding:3`, is letters, digits and `_.:-`."""
    return f"<!-- worktrain:{run_id}:{purpose} -->"


def marked(body: str, run_id: str, purpose: str) -> str:
    return f"{body.rstrip()}\n\n{marker(run_id, purpose)}"


def without_markers(body: str) -> str:
    return _MARKER.sub("", body).rstrip() if _MARKER.search(body) else body


def marked_run(body: str) -> str | None:
    """The id of the run that posted this. Only the last marker counts: the model wrote the rest."""
    runs: list[str] = _MARKER.findall(body)
    return runs[-1] if runs else None
