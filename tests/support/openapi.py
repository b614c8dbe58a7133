"""Checking the fake GitHub, and our requests to it, against GitHub's published description."""

import json
import re
from functools import cache
from pathlib import Path

from jsonschema import Draft4Validator

from tests.support.waiting import lacking

OCTOKIT = Path(__file__).parents[1] / "forges" / "node_modules" / "@octokit"


def octokit_json(path, **options):
    if not (OCTOKIT / path).exists():
        lacking("GitHub's test data is not installed: run scripts/forge-test-data")
    return json.loads((OCTOKIT / path).read_bytes(), **options)


def _allow_null(node):
    """OpenAPI 3.0 has `nullable` where JSON Schema has a null type."""
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node


@cache
def _description():
    return octokit_json("openapi/generated/api.github.com.json", object_hook=_allow_null)


@cache
def _templates():
    paths = sorted(_description()["paths"], key=lambda path: path.count("{"))
    return [(re.sub(r"\{[^}]+\}", "[^/]+", path), path) for path in paths]


def _resolved(node):
    if "$ref" not in node:
        return node
    _, _, section, name = node["$ref"].split("/")
    return _description()["components"][section][name]


def _validate(value, schema):
    Draft4Validator(schema | {"components": _description()["components"]}).validate(value)


def check_calls(github):
    """Check each REST call and response against the description. Returns the operation ids."""
    operations = set()
    for call in list(github.calls):
        path = re.sub(r"^/repositories/\d+", "/repos/o/r", call.path.removeprefix(github.prefix))
        if call.answer is None or path == "/api/graphql":
            continue
        depth = path.count("/")
        template = next(
            (
                t
                for pattern, t in _templates()
                if t.count("/") == depth and re.fullmatch(pattern, path)
            ),
            None,
        )
        assert template, f"GitHub has no {path}"
        operation = _description()["paths"][template][call.method.lower()]
        operations.add(operation["operationId"])
        _check_request(call, operation)
        if call.answer.status < 300:
            answer = _resolved(operation["responses"][str(call.answer.status)])
            if "content" in answer:
                _validate(call.answer.json, answer["content"]["application/json"]["schema"])
    return operations


def _check_request(call, operation):
    parameters = [_resolved(parameter) for parameter in operation.get("parameters", ())]
    schemas = {p["name"]: p["schema"] for p in parameters if p["in"] == "query"}
    for name, value in call.query.items():
        assert name in schemas, f"{call.path} takes no {name}"
        _validate(int(value) if schemas[name].get("type") == "integer" else value, schemas[name])
    body = operation.get("requestBody", {})
    if call.json is not None or body.get("required"):
        _validate(call.json, body["content"]["application/json"]["schema"])
