"""Where on a forge a request came from. It is stored with the run, so it holds no secret."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

ForgeName = Literal["github", "gitlab"]
# A merge request is a "pull" too.
ItemKind = Literal["issue", "pull"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Head(Record):
    """The code that a pull request proposes."""

    sha: str
    branch: str  # in the fork, if there is one, and named by whoever owns that
    base_branch: str
    fork: bool


class Origin(Record):
    forge: ForgeName
    repository: str  # `owner/name` or `group/project`
    repository_id: int
    kind: ItemKind
    number: int  # GitLab's `iid`
    url: str
    actor: str  # the login of the person who asked
    head: Head | None = None  # of a pull
    mention_url: str | None = None  # the comment that asked, if one did
    follow_up: bool = False  # a mention on a pull that this trigger opened

    @property
    def pull_ref(self) -> str:
        """The ref under which the base repository serves a pull's head, a fork's included."""
        folder = "pull" if self.forge == "github" else "merge-requests"
        return f"refs/{folder}/{self.number}/head"


def item_name(forge: ForgeName, kind: ItemKind, number: int) -> str:
    """As the forge's users write it."""
    return f"{'!' if (forge, kind) == ('gitlab', 'pull') else '#'}{number}"
