"""Converting the store's records to JSON, for `--json` and the control API."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from workrail_actors.clock import iso_time
from workrail_actors.text import camel_case

# Fields that only the daemon needs.
_PRIVATE = frozenset(
    {"seq", "rank", "ready", "aside", "lane", "source_json", "merge_head", "arriving_until"}
)


def as_record(value: Any) -> Any:
    """Convert to JSON values, with camelCase names, and `at` and `*_at` as ISO 8601 times."""
    match value:
        case _ if is_dataclass(value):
            names = (field.name for field in fields(value) if field.name not in _PRIVATE)
            return {camel_case(name): _field(name, getattr(value, name)) for name in names}
        case Mapping():
            return {key: as_record(item) for key, item in value.items()}
        case list() | tuple():
            return [as_record(item) for item in value]
        case _:
            return value


def _field(name: str, value: Any) -> Any:
    return iso_time(value) if name.rpartition("_")[2] == "at" else as_record(value)
