"""Follow-up rounds: the trigger's `followUp` keys, and what a round's run is told."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from workrail_actors.domain.fields import Amount, ConfigBlock, Count, YamlText, split_words

RoundCause = Literal["ci", "review", "conflict"]
FOLLOW_UP_WORKFLOW = "wr.follow-up"
NOT_PROVED = "Not proved:"  # in a pull request's title


class FollowUp(ConfigBlock):
    """The `followUp:` block: what starts a round without being asked, and the limits."""

    on: Annotated[tuple[RoundCause, ...], BeforeValidator(split_words)] = get_args(RoundCause)
    max_rounds: Count = 3
    max_cost_usd: Amount | None = None  # None stands for the trigger's
    workflow_id: YamlText = FOLLOW_UP_WORKFLOW

    @model_validator(mode="before")
    @classmethod
    def _from_scalar(cls, value: Any) -> Any:
        match value.lower() if isinstance(value, str) else value:
            case False | "false" | "off":
                return {"on": ()}
            case True | "true" | "on":
                return {}
            case dict() | FollowUp():
                return value
            case _:
                raise ValueError("write `false`, or a block with keys such as on and maxRounds")


class Thread(BaseModel):
    """A conversation on a line of the diff, which is to get a reply."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str  # only its forge can read it
    url: str


class Round(BaseModel):
    """What a follow-up run has to answer and pass. The agent knows threads by number, from 1."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    threads: tuple[Thread, ...] = ()
    merges: bool = False  # the base, into the pull request
    # From the workflow of the run that opened the pull request.
    verifications: tuple[str, ...] = ()
    needs_approval: bool = False
