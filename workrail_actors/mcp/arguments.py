"""The arguments of each MCP tool, their schema, and the reply to a call that gets them wrong."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from workrail_actors.mcp.replies import Failure, JsonDict
from workrail_actors.text import did_you_mean, nearest, one_line
from workrail_actors.validation import decode_json_text, mismatches, tool_schema, without_nulls
from workrail_actors.workflows.shapes import ModelTier, Text
from workrail_actors.workflows.values import compact
from workrail_actors.yaml_files import dotted

_MOST_ERRORS = 10
_MAX_PATH = 4096


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path or len(path) > _MAX_PATH:
        raise PydanticCustomError("path", "Give an absolute path, such as /home/me/project")
    return path


def _storable(artifacts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Refuse NaN and Infinity. The SDK accepts them, but the stored JSON would be unreadable."""
    try:
        compact(artifacts)
    except ValueError:
        message = "Send only JSON values. NaN and Infinity are not JSON"
        raise PydanticCustomError("json", message) from None
    return artifacts


AbsolutePath = Annotated[str, AfterValidator(_absolute), Field(description="Absolute path")]
ContextObject = Annotated[JsonDict, BeforeValidator(decode_json_text)]
# Any JSON value is stored, but only an object can meet a contract, and clients want a type.
Artifact = Annotated[Any, WithJsonSchema({"type": "object"})]


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)


class Arguments(_Model):
    """The arguments of one tool. `template` is the example that an error reply shows."""

    template: ClassVar[JsonDict]
    # Common wrong places for an argument, and the right ones. A model that is only told
    # "unknown key" drops the value.
    misplaced: ClassVar[dict[str, str]] = {}

    _key: str = ""

    @property
    def idempotency_key(self) -> str:
        """From the request's header, if it has one."""
        return self._key

    @classmethod
    def read(cls, sent: JsonDict, key: str = "") -> Self:
        """Validate a call's arguments. Raises Failure."""
        sent = cls.resolve_aliases(without_nulls(sent))
        try:
            call = cls.model_validate(sent)
        except ValidationError as error:
            known = {field.alias for field in cls.model_fields.values()}
            unknown = [name for name in sent if name not in known]
            errors = []
            for problem in mismatches(error, cls)[:_MOST_ERRORS]:
                path, fix = one_line(dotted(problem.path), 100), problem.fix
                if path in cls.misplaced:
                    fix = f"Send it as {cls.misplaced[path]}."
                elif path not in sent and (misspelt := nearest(path, unknown)):
                    fix = f"Send it in place of {misspelt!r}."
                errors.append((path, f"{problem.cause} {fix}"))
            raise cls.refusal(*errors) from None
        call._key = key
        return call

    @classmethod
    def resolve_aliases(cls, sent: JsonDict) -> JsonDict:
        """Rename the arguments that have a second spelling."""
        return sent

    @classmethod
    def _move(cls, sent: JsonDict, alias: str, into: JsonDict, name: str) -> None:
        if alias in sent:
            if into.get(name) is not None:
                raise cls.refusal((alias, f"This is another spelling of {name}. Send only one."))
            into[name] = sent.pop(alias)

    def unknown_argument_warnings(self) -> tuple[str, ...]:
        known = [field.alias or name for name, field in type(self).model_fields.items()]
        names = [one_line(name, 100) for name in self.model_extra or ()][:_MOST_ERRORS]
        return tuple(
            f"The argument {name!r} is not known, and was ignored.{did_you_mean(name, known)}"
            for name in names
        )

    @classmethod
    def refusal(cls, *errors: tuple[str, str]) -> Failure:
        return Failure(
            "VALIDATION_ERROR",
            " ".join(f"{path}: {message}" for path, message in errors),
            "Fix the arguments and call again. correctTemplate shows their form.",
            validationErrors=[{"path": path, "message": message} for path, message in errors],
            correctTemplate=cls.template,
        )

    @classmethod
    def input_schema(cls) -> JsonDict:
        # Without additionalProperties: a client that enforced it would refuse the other spellings.
        return tool_schema(cls, "description", "minLength", "maxLength", "pattern")


class InWorkspace(Arguments):
    workspace_path: AbsolutePath

    @property
    def workspace(self) -> Path:
        return Path(self.workspace_path)


class ListWorkflows(InWorkspace, extra="allow"):
    template: ClassVar = {"workspacePath": "/absolute/path", "tags": ["coding"]}

    tags: tuple[str, ...] = ()
    include_sources: bool = False


class InspectWorkflow(InWorkspace, extra="allow"):
    template: ClassVar = {"workflowId": "<id>", "workspacePath": "/absolute/path"}

    workflow_id: Text
    mode: Literal["metadata", "preview"] = "preview"


class StartWorkflow(InWorkspace, extra="allow"):
    template: ClassVar = {
        "workflowId": "<id>",
        "workspacePath": "/absolute/path",
        "goal": "<one sentence>",
    }

    workflow_id: Text
    goal: Annotated[Text, Field(description="What this run is to achieve, in one sentence")]
    context: ContextObject = Field(default_factory=dict)
    model_tier: ModelTier | None = None

    @classmethod
    def resolve_aliases(cls, sent: JsonDict) -> JsonDict:
        cls._move(sent, "contextVariables", sent, "context")
        return sent


class Output(_Model):
    notes_markdown: Text | None = None
    artifacts: Annotated[tuple[Artifact, ...], AfterValidator(_storable)] | None = None


class ContinueWorkflow(Arguments):
    template: ClassVar = {"continueToken": "ct_...", "output": {"notesMarkdown": "<what you did>"}}
    misplaced: ClassVar = {
        "notesMarkdown": "output.notesMarkdown",
        "output.notes": "output.notesMarkdown",
        "output.context": "context, next to output",
        "output.contextVariables": "context, next to output",
    }

    continue_token: str
    intent: Literal["advance", "rehydrate"] | None = None
    context: ContextObject = Field(default_factory=dict, description="Only the keys that changed")
    output: Output | None = None
    workspace_path: AbsolutePath | None = None

    @classmethod
    def resolve_aliases(cls, sent: JsonDict) -> JsonDict:
        cls._move(sent, "contextVariables", sent, "context")
        if "output" in sent:
            sent["output"] = decode_json_text(sent["output"])
        for alias, name in ("notes", "notesMarkdown"), ("artifacts", "artifacts"):
            if alias in sent and isinstance(output := sent.setdefault("output", {}), dict):
                cls._move(sent, alias, output, name)
        if sent.get("intent") == "rehydrate" and "output" in sent:
            message = "A rehydrate stores nothing. Leave this out, or set intent to advance."
            raise cls.refusal(("output", message))
        return sent

    @property
    def advances(self) -> bool:
        return self.intent == "advance" or self.output is not None


class CheckpointWorkflow(Arguments):
    template: ClassVar = {"checkpointToken": "ck_...", "notesMarkdown": "<the work so far>"}
    misplaced: ClassVar = {"output": "notesMarkdown, which is text"}

    checkpoint_token: str
    notes_markdown: str = ""

    @classmethod
    def resolve_aliases(cls, sent: JsonDict) -> JsonDict:
        cls._move(sent, "notes", sent, "notesMarkdown")
        return sent


class ResumeSession(InWorkspace):
    template: ClassVar = {
        "workspacePath": "/absolute/path",
        "query": "<words from the goal or notes>",
    }

    query: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    run_id: Annotated[str, Field(pattern="^run_[a-z0-9]+$")] | None = None
    session_id: Annotated[str, Field(pattern="^sess_[A-Za-z0-9_]+$")] | None = None
    git_branch: Annotated[str, Field(max_length=256)] | None = None
    git_head_sha: Annotated[str, Field(pattern="^[0-9a-f]{40}$")] | None = None
    same_workspace_only: bool = False


class ManageWorkflowSource(Arguments):
    template: ClassVar = {"action": "attach", "path": "/absolute/path"}

    action: Literal["attach", "detach"]
    path: AbsolutePath
