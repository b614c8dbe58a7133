"""Finding and reading triggers.yml. An invalid trigger is skipped, and the others still load."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml.error import YAMLError

from workrail_actors.domain.fields import ConfigBlock, ConfigPath
from workrail_actors.errors import UnknownWorkflow, UserError
from workrail_actors.git import has_commits_in
from workrail_actors.masking import SHORTEST_SECRET
from workrail_actors.settings import NO_WORKSPACE, Settings, read_text
from workrail_actors.text import did_you_mean, one_line
from workrail_actors.triggers import problems
from workrail_actors.triggers.problems import KeyProblem
from workrail_actors.triggers.sources import SOURCES, ForgeSource
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.trusted_path import trusted_path
from workrail_actors.yaml_files import line_of, load_yaml

# Raises if the workflow with this id cannot be started in this workspace.
WorkflowCheck = Callable[[str, Path], object]
_VARIABLE = re.compile(r"\$(\{\w+|[A-Z_][A-Z0-9_]+\b)")


@dataclass(frozen=True, slots=True)
class TriggerProblem:
    message: str
    skipped: str | None = None  # the id of the trigger that is skipped because of it


@dataclass(frozen=True, slots=True)
class TriggerFile:
    path: Path
    triggers: Mapping[str, Trigger] = field(default_factory=dict)
    problems: tuple[TriggerProblem, ...] = ()


class _NamedWorkspace(ConfigBlock):
    path: ConfigPath
    soul_file: ConfigPath | None = None


def search_path(settings: Settings, named: Path | None) -> list[Path]:
    """The paths searched for triggers.yml, in order, ending with the first that exists."""
    if named:
        if not named.exists():
            raise UserError(f"{named} does not exist. Give the path of a triggers.yml.")
        return [(named / "triggers.yml" if named.is_dir() else named).absolute()]
    folders = (settings.path("WORKRAIL_DEFAULT_WORKSPACE"), Path.cwd(), settings.home)
    places = [folder / "triggers.yml" for folder in folders if folder]
    # Not `exists`: the sandbox puts an empty folder at these paths to stop a run creating the file.
    found = next((i for i, place in enumerate(places) if place.is_file()), len(places))
    return places[: found + 1]


def load_triggers(path: Path, settings: Settings, check_workflow: WorkflowCheck) -> TriggerFile:
    """Read the valid triggers, and list the problems. Raises UserError if the file is unusable."""
    if not path.is_file():
        missing = TriggerProblem(f"{path} does not exist, so there are no triggers.")
        return TriggerFile(path, {}, (missing,))
    text = read_text(path)
    lines = text.split("\n")
    document = _parse(path, text, lines)
    triggers: dict[str, Trigger] = {}
    found = [
        TriggerProblem(f"{path}:{line_of(document, [key])}: unknown key {key} is ignored.")
        for key in document
        if key != "triggers" and not str(key).startswith(("x-", "."))
    ]
    for index, entry in enumerate(document.get("triggers") or ()):

        def line(*keys: str | int, index: int = index) -> int:
            return line_of(document, ["triggers", index, *keys])

        trigger, key_problems = _read_trigger(entry, path, settings)
        for keys in (["goal"], ["goalTemplate"], ["onComplete", "goal"]):
            key_problems += problems.cut_by_comment(keys, lines[line(*keys) - 1])
        if trigger:
            key_problems += _check(trigger, settings, check_workflow)
        name = str(entry.get("id", "")) if isinstance(entry, dict) else ""
        label = f"trigger {name!r}" if name else f"trigger number {index + 1}"
        for problem in key_problems:
            prefix = f"{label} is skipped" if problem.fatal else label
            message = f"{path}:{line(*problem.path)}: {prefix}: {problem.message}"
            found.append(TriggerProblem(message, name if problem.fatal else None))
        if trigger and not any(problem.fatal for problem in key_problems):
            if trigger.id in triggers:
                place = f"{path}:{line('id')}"
                raise UserError(f"{place}: two triggers have the id {name!r}. Rename one.")
            triggers[trigger.id] = trigger
    return TriggerFile(path, triggers, tuple(found))


def _parse(path: Path, text: str, lines: list[str]) -> Mapping[str, Any]:
    try:
        document = load_yaml(text, numbers_as_text=True) or {"triggers": []}
    except YAMLError as error:
        number, message = problems.syntax_error(error, lines)
        raise UserError(f"{path}:{number}: {message}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML: {error}. Put that value in quotes.") from None
    if not isinstance(document, dict) or not isinstance(document.get("triggers", 0), list | None):
        raise UserError(
            f"{path}:{line_of(document, ['triggers'])}: the file must hold `triggers:` "
            "and under it a list, each trigger starting with `- id: NAME`."
        )
    return document


def _read_trigger(
    entry: Any, path: Path, settings: Settings
) -> tuple[Trigger | None, list[KeyProblem]]:
    if not isinstance(entry, dict):
        message = "it must be `key: value` lines, with a space after each colon."
        return None, [KeyProblem([], message)]
    fields = dict(entry)
    source, provider = fields.pop("source", None), entry.get("provider")
    key_problems = list(problems.unknown_keys(fields, Trigger))
    if model := SOURCES.get(str(provider)):
        key_problems += problems.unknown_keys(source, model, ["source"])
        if not isinstance(source, dict):
            message = f"{provider} needs a `source:` block of indented `key: value` lines."
            return None, [*key_problems, KeyProblem(["source"], message)]
        fields["source"] = {**source, "provider": provider}
    elif provider == "github_queue_poll":
        message = "github_queue_poll is not supported. Use github_issues_poll with a labelFilter."
        return None, [KeyProblem(["provider"], message)]
    elif source and provider == "generic":
        message = "source is ignored, as a generic trigger only answers webhooks."
        key_problems.append(KeyProblem(["source"], message, fatal=False))
    if name := entry.get("workspaceName"):
        try:
            workspace = _named_workspace(str(name), settings)
        except UserError as error:
            return None, [*key_problems, KeyProblem(["workspaceName"], str(error))]
        if entry.get("workspacePath"):
            message = "workspacePath is ignored, as workspaceName is set. Remove one."
            key_problems.append(KeyProblem(["workspacePath"], message, fatal=False))
        fields["workspacePath"] = workspace.path
        fields["soulFile"] = entry.get("soulFile") or workspace.soul_file
    try:
        context = {"settings": settings, "base": path.parent}
        trigger = _with_default_strategy(Trigger.model_validate(fields, context=context))
    except ValidationError as error:
        return None, key_problems + [problems.invalid(details, entry) for details in error.errors()]
    if trigger.services and trigger.branch_strategy == "none":
        message = (
            "services need a run with its own clone. Use a git repository that has a commit, "
            "without branchStrategy: none."
        )
        return None, [*key_problems, KeyProblem(["services"], message)]
    return trigger, key_problems


def _with_default_strategy(trigger: Trigger) -> Trigger:
    """A run gets a clone by default. A folder with no commits has none to give, so it is used."""
    reviews = isinstance(trigger.source, ForgeSource) and trigger.source.kind == "pull"
    folder = trigger.workspace_path
    if (
        trigger.branch_strategy
        or trigger.commits
        or reviews
        or not folder
        or has_commits_in(folder)
    ):
        return trigger
    return trigger.model_copy(update={"branch_strategy": "none"})


def _named_workspace(name: str, settings: Settings) -> _NamedWorkspace:
    where = f'"workspaces" in {settings.config_file}'
    if name not in settings.workspaces:
        raise UserError(f"{where} has no {name!r}.{did_you_mean(name, settings.workspaces)}")
    try:
        block = settings.workspaces[name]
        return _NamedWorkspace.model_validate(block, context={"base": settings.home})
    except ValidationError:
        raise UserError(f'under {where}, write "{name}": {{"path": "/abs/path"}}.') from None


def check_soul_file(path: Path) -> None:
    """Raise UserError if the file is unreadable. If it is missing, the first run creates it."""
    with suppress(FileNotFoundError):
        read_text(path)


def _check_signing_key(key: Path, settings: Settings) -> None:
    """Raise UserError unless git could sign with the key, with nobody there to type."""
    if not (program := shutil.which("ssh-keygen", path=trusted_path(settings))):
        raise UserError("commit.signingKey needs ssh-keygen. Install OpenSSH's client.")
    tried = subprocess.run(
        [program, "-y", "-P", "", "-f", key],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if tried.returncode:
        said = one_line(os.fsdecode(tried.stderr.strip().rpartition(b"\n")[2]), 300)
        raise UserError(
            f"commit.signingKey cannot be used: {said}. Give a private SSH key that has no "
            "passphrase, in a file that only you can read."
        )


def _check(
    trigger: Trigger, settings: Settings, check_workflow: WorkflowCheck
) -> Iterator[KeyProblem]:
    for key, warning in trigger.delivery_warnings(trigger.provider):
        yield KeyProblem([key], warning, fatal=False)
    if trigger.runs_on and not trigger.worker_label:
        message = "runsOn has no effect: with branchStrategy: none, runs work in your own folder."
        yield KeyProblem(["runsOn"], message, fatal=False)
    for name in (name for name, value in trigger.env.items() if _VARIABLE.search(value)):
        message = (
            f"env.{name} is not expanded, so commands get its $ as written. Write the value "
            "itself, or name one of the daemon's variables in sandbox.env."
        )
        yield KeyProblem(["env", name], message, fatal=False)
    if "follow_up" in trigger.model_fields_set and not trigger.auto_open_pr:
        yield KeyProblem(["followUp"], "followUp has no effect. Add autoOpenPR: true.", fatal=False)
    if isinstance(trigger.source, ForgeSource):
        for key, warning in trigger.source.warnings():
            yield KeyProblem(["source", key], f"source.{key}: {warning}", fatal=False)
        if trigger.dispatch_condition:
            message = "dispatchCondition does not filter the forge's events. Use source's filters."
            yield KeyProblem(["dispatchCondition"], message, fatal=False)
    if trigger.hmac_secret and len(trigger.hmac_secret.get_secret_value()) < SHORTEST_SECRET:
        message = "hmacSecret is too short to be safe or masked. Use `openssl rand -hex 32`."
        yield KeyProblem(["hmacSecret"], message, fatal=False)
    try:
        if trigger.soul_file:
            check_soul_file(trigger.soul_file)
    except UserError as error:
        yield KeyProblem(["soulFile"], str(error))
    try:
        if trigger.commit.signing_key:
            _check_signing_key(trigger.commit.signing_key, settings)
    except UserError as error:
        yield KeyProblem(["commit", "signingKey"], str(error))
    # Path.is_dir raises for an overlong name, or a folder that we may not enter.
    if trigger.workspace_path and not os.path.isdir(trigger.workspace_path):  # noqa: PTH112
        yield KeyProblem(
            ["workspacePath"],
            f"its workspace {trigger.workspace_path} is not an accessible directory. "
            "Clone the repository there, or name an existing checkout.",
        )
        return
    chained = trigger.on_complete and trigger.on_complete.workflow_id
    follow_up = trigger.follow_up
    for keys, id_ in (
        (["workflowId"], trigger.workflow_id),
        (["onComplete", "workflowId"], chained),
        (["followUp", "workflowId"], follow_up.workflow_id if follow_up.model_fields_set else None),
    ):
        try:
            if id_:
                check_workflow(id_, trigger.workspace_path or NO_WORKSPACE)
        except UnknownWorkflow as error:
            # It may be on the base branch, and not pulled yet. A near miss is a typing mistake.
            fetched = trigger.branch_strategy != "none" and not error.has_suggestion
            hint = "\nIts runs will look for it on the base branch, and fail if it is not there."
            yield KeyProblem(keys, f"{error}{hint if fetched else ''}", fatal=not fetched)
        except UserError as error:
            yield KeyProblem(keys, str(error))
        except Exception as error:  # a plug-in source may raise anything
            yield KeyProblem(keys, f"looking up the workflow {id_!r} failed: {error!r}")
