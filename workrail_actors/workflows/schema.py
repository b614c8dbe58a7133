"""The JSON Schema of a workflow file, for editors.

`python -m workrail_actors.workflows.schema` rewrites the shipped copy.
"""

import json
from pathlib import Path
from typing import Any

from workrail_actors.validation import PlainSchema, schema_of
from workrail_actors.workflows.definition import Definition

SCHEMA_FILE = Path(__file__).with_name("workflow.schema.json")


def json_schema() -> dict[str, Any]:
    return {"$schema": PlainSchema.schema_dialect, **schema_of(Definition), "title": "Workflow"}


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
