"""The examples in docs/workflows.md."""

import re
from pathlib import Path

import pytest

from tests.workflows.building import compiled, define, step
from workrail_actors.workflows.contracts import CONTRACTS
from workrail_actors.workflows.definition import Definition, StandardStep
from workrail_actors.workflows.document import Document
from workrail_actors.workflows.lint import warnings_of
from workrail_actors.workflows.prompts import FEATURES, REFS

MANUAL = (Path(__file__).parents[2] / "docs" / "workflows.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL), ids=len)
def test_each_example_is_valid_and_gives_no_warning(example):
    values = Document(example, "example.yml").values()
    if isinstance(values, list):
        definition = define(*values)
    else:
        definition = define(**values) if "steps" in values else define(step(**values))

    assert compiled(definition).steps
    assert warnings_of(definition) == ()


def test_every_key_and_built_in_id_is_in_the_manual():
    keys = [
        field.alias for model in (Definition, StandardStep) for field in model.model_fields.values()
    ]
    contracts = [ref.rpartition(".")[2] for ref in CONTRACTS]
    assert [
        name for name in (*keys, *REFS, *FEATURES, *contracts) if f"`{name}`" not in MANUAL
    ] == []
