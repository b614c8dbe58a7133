"""The keys of a trigger that say what happens once a run has ended."""

from typing import Literal

from workrail_actors.triggers.fields import Block, Text


class OnComplete(Block):
    run_on: Literal["success", "failure", "always"] = "success"
    workflow_id: Text | None = None
    goal: Text | None = None


class DeliveryKeys(Block):
    on_complete: OnComplete | None = None
