"""Finding the pull request that WorkTrain has open for an issue.

The forge is asked, because a database that was restored from a backup may not know of it. The
database's branches count too, because a person may have rewritten the description.
"""

import re
from collections.abc import Collection

from workrail_actors.domain.items import Item
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.forges.markers import marked_run

# Only the host writes such a line: in the agent's words, one for another issue is broken up.
_ISSUE_LINE = re.compile(r"^(?:Closes|Related to) #(\d+)\r?$", re.MULTILINE)
_ENDS_IN_RUN_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


def open_pull_for(
    forge: ForgeConnection,
    issue: int,
    base_branch: str | None,
    known_branches: Collection[str] = (),
) -> Item | None:
    """The oldest one, onto `base_branch` if that is given. Raises HttpError."""
    pulls = DRIVERS[forge.forge].reader(forge).open_items("pull")
    found = (
        pull
        for pull in pulls
        if _is_for(pull, issue, base_branch, known_branches)
        if pull.author and forge.posts_as(pull.author.login)
    )
    return min(found, key=lambda pull: pull.number, default=None)


def _is_for(pull: Item, issue: int, base_branch: str | None, known: Collection[str]) -> bool:
    head, line = pull.head, _ISSUE_LINE.search(pull.body)
    described = line and line[1] == str(issue) and marked_run(pull.body)
    if not (head and (described or head.branch in known)):
        return False
    # The token may be a person's, whose own branches must never be pushed to.
    made_by_a_run = not head.fork and _ENDS_IN_RUN_ID.search(head.branch)
    return bool(made_by_a_run) and base_branch in (None, head.base_branch)
