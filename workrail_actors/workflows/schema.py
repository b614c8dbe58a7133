"""The JSON Schema of a workflow file, for editors.

`python -m workrail_actors.workflows.schema` rewrites the shipped copy.
"""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from workrail_actors.validation import PlainSchema, schema_of
from workrail_actors.workflows.contracts import CONTRACTS, LOOP_CONTROL
from workrail_actors.workflows.definition import Definition
from workrail_actors.workflows.prompts import FEATURES, REFS

SCHEMA_FILE = Path(__file__).with_name("workflow.schema.json")


def json_schema() -> dict[str, Any]:
    schema = deepcopy(schema_of(Definition))
    models = schema["$defs"]
    # A key without a description of its own gets the docstring of the model that it holds.
    for model in schema, *models.values():
        for key in model.get("properties", {}).values():
            held = models.get(key.get("$ref", "").rpartition("/")[2], {})
            if "description" in held:
                key.setdefault("description", held["description"])
    # For completion. The models take any text here, so that `validate` can suggest a spelling.
    models["OutputContract"]["properties"]["contractRef"]["enum"] = [*CONTRACTS]
    models["ArtifactSource"]["properties"]["contractRef"]["examples"] = [LOOP_CONTROL]
    models["RefPart"]["properties"]["refId"]["enum"] = [*REFS]
    schema["properties"]["features"]["items"]["enum"] = [*FEATURES]
    return {"$schema": PlainSchema.schema_dialect, **schema, "title": "Workflow"}


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
