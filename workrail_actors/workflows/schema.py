"""The JSON Schema of a workflow file, for editors.

`python -m workrail_actors.workflows.schema` rewrites the shipped copy.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from workrail_actors.workflows.definition import Definition

SCHEMA_FILE = Path(__file__).with_name("workflow.schema.json")


class PlainSchema(GenerateJsonSchema):
    """Without the nulls, empty defaults and titles that pydantic adds."""

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        # In these models None means absent.
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        if schema.get("default") in (None, (), ""):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=PlainSchema)


def json_schema() -> dict[str, Any]:
    return {"$schema": PlainSchema.schema_dialect, **schema_of(Definition), "title": "Workflow"}


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
