"""Recognising requests that were answered after an archive was made, and before it was restored.

The restored database does not know the runs that answered them. Their status comments do.
"""

from collections.abc import Iterable

from workrail_actors.delivery.text import reports_end
from workrail_actors.domain.items import Comment
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.markers import marked_run, marker
from workrail_actors.store import runs
from workrail_actors.store.database import Database


def last_lost_run(
    comments: Iterable[Comment], forge: ForgeConnection, store: Database
) -> Comment | None:
    """The status comment of the item's latest run that has ended, and that the database lacks."""
    for comment in sorted(comments, key=lambda comment: comment.created_at, reverse=True):
        run_id, author = marked_run(comment.body), comment.author
        if run_id and marker(run_id, "status") in comment.body and reports_end(comment.body):
            with store.reading() as db:
                is_known = bool(runs.starting_with(db, run_id, 1))
            if not is_known and author and forge.posts_as(author.login):  # a marker can be forged
                return comment
    return None
