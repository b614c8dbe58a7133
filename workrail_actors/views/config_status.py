"""Which configuration is in force, and what was skipped, refused or not yet reloaded.

The Triggers page, `GET /triggers`, `worktrain status` and `trigger why` all show this.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

from workrail_actors.settings import Settings
from workrail_actors.text import camel_case, did_you_mean

if TYPE_CHECKING:  # slow to import, and `status` needs it only with no daemon
    from workrail_actors.triggers.file import TriggerFile


@dataclass(frozen=True, slots=True)
class TriggerSummary:
    id: str
    provider: str
    workflow_id: str
    workspace_path: str | None
    goal: str
    sandbox_off: bool


@dataclass(frozen=True, slots=True)
class ConfigStatus:
    """The field names are the keys of the API's JSON."""

    file: str
    max_daily_cost_usd: float
    triggers: Sequence[TriggerSummary] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)  # why, by trigger id
    problems: Sequence[str] = ()
    console_url: str | None = None
    refused_reload: str | None = None  # why the last reload was refused
    not_reloaded: str | None = None  # what has changed in the files since they were loaded

    @classmethod
    def of(cls, file: "TriggerFile", settings: Settings) -> Self:
        triggers = [
            TriggerSummary(
                one.id,
                one.provider,
                one.workflow_id,
                str(one.workspace_path) if one.workspace_path else None,
                one.goal or one.goal_template or "",
                one.sandbox.off,
            )
            for one in file.triggers.values()
        ]
        skipped = {
            name: "\n".join(p.message for p in file.problems if p.skipped == name)
            for problem in file.problems
            if (name := problem.skipped) and name not in file.triggers
        }
        problems = [*settings.warnings, *(problem.message for problem in file.problems)]
        return cls(str(file.path), settings.max_daily_cost_usd, triggers, skipped, problems)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        triggers = [TriggerSummary(**_fields_in(one, TriggerSummary)) for one in record["triggers"]]
        return cls(**_fields_in({**record, "triggers": triggers}, cls))

    @property
    def reload_notices(self) -> list[str]:
        """Why the files may say something other than what is in force."""
        refused = self.refused_reload and (
            "The last reload was refused, so the earlier configuration is still in force. "
            f"{self.refused_reload}"
        )
        return [*filter(None, (refused, self.not_reloaded))]

    def trigger(self, trigger_id: str) -> TriggerSummary | None:
        return next((one for one in self.triggers if one.id == trigger_id), None)

    def why_absent(self, trigger_id: str) -> str:
        """Explain why a trigger is not in force."""
        if trigger_id in self.skipped:
            return self.skipped[trigger_id]
        hint = did_you_mean(trigger_id, [*(one.id for one in self.triggers), *self.skipped])
        if self.reload_notices:
            return "\n".join(
                [f"The daemon has no trigger {trigger_id!r}.{hint}", *self.reload_notices]
            )
        return f"{self.file} has no trigger {trigger_id!r}.{hint}"


def _fields_in(record: Mapping[str, Any], kind: type[Any]) -> dict[str, Any]:
    names = {camel_case(one.name): one.name for one in fields(kind)}
    return {name: record[key] for key, name in names.items() if key in record}
