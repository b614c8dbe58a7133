"""`worktrain doctor`. Each check uses the same code that a run would."""

import re
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from workrail_actors import process_limits, resources
from workrail_actors.actors.web import listen
from workrail_actors.cancel import Cancel
from workrail_actors.cli.output import Screen, print_json, short_path
from workrail_actors.cli.worktrain.daemon_client import call_api
from workrail_actors.cli.worktrain.doctor_access import check_access
from workrail_actors.cli.worktrain.doctor_cluster import check_cluster
from workrail_actors.cli.worktrain.doctor_dry_runs import dry_runs
from workrail_actors.cli.worktrain.doctor_results import Diagnosis, Results
from workrail_actors.cli.worktrain.options import config_option, json_option
from workrail_actors.cli.worktrain.service_manager import platform_manager, require_key
from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.errors import UserError
from workrail_actors.git import Git
from workrail_actors.llm.models import (
    BASE_URL_SETTINGS,
    choose_model,
    configured_providers,
    described_models,
    model_of_tier,
    provider_of,
    require_credentials,
)
from workrail_actors.llm.replies import (
    CredentialsRejected,
    Reply,
    ReplyAssembler,
    SpendLimit,
    Transient,
)
from workrail_actors.lock import holder
from workrail_actors.masking import Masker
from workrail_actors.service.config import Config, load_config
from workrail_actors.settings import NO_WORKSPACE, Settings
from workrail_actors.store.database import Database
from workrail_actors.store.file import prepare
from workrail_actors.store.lost_database import require_none_lost
from workrail_actors.text import counted
from workrail_actors.workspace.sandbox import limits, signed_tcp

MODEL_TIMEOUT_S = 30


@click.command()
@click.option(
    "--checks",
    "dry_run",
    is_flag=True,
    help="Instead, run each trigger's setup and checks in a temporary clone. Calls no model.",
)
@config_option
@json_option
def doctor(dry_run: bool, config_path: Path | None, as_json: bool) -> None:
    """Check the configuration, and give a fix for each failure.

    It signs in to each trigger's forge, and calls each configured model for a few tokens. The exit
    status is 1 if anything failed.
    """
    marks = {"ok": ("✓ ", "green"), "warning": ("! ", "yellow"), "failed": ("✗ ", "red")}
    screen, diagnoses = Screen(), []
    # Closed at once on Ctrl-C, which removes a temporary clone.
    with closing(_diagnose(config_path, dry_run)) as results:
        for found in results:
            diagnoses.append(found)
            if not as_json:
                screen.prose(found.message, marks[found.verdict], f"{found.area:<11}", indent=0)
    failures = sum(diagnosis.verdict == "failed" for diagnosis in diagnoses)
    if as_json:
        print_json({"ok": not failures, "findings": diagnoses})
    else:
        screen.line()
        passed = "No command failed." if dry_run else "Ready to run."
        screen.line(f"{counted(failures, 'check')} failed." if failures else passed)
    raise SystemExit(1 if failures else 0)


def _diagnose(config_path: Path | None, dry_run: bool) -> Generator[Diagnosis, None, None]:
    try:
        config = load_config(config_path)
    except UserError as error:
        yield Diagnosis("config", "failed", f"{error}\nThe other checks need this fixed first.")
        return
    masker = Masker(config.secrets)
    checks: dict[str, Callable[[Config], Results]] = {
        "config": _files,
        "state": _state,
        "workflows": _workflows,
        "model": _model,
        "git": _git,
        "access": partial(check_access, masker),
        "sandbox": _sandbox,
        "cluster": check_cluster,
        "ports": _ports,
        "service": _service,
    }
    if dry_run:
        checks = {"config": _files, "checks": partial(dry_runs, masker)}
    for area, check in checks.items():
        try:
            for level, message in check(config):
                yield Diagnosis(area, level, masker.text(message))
        except UserError as error:
            yield Diagnosis(area, "failed", masker.text(str(error)))


def _files(config: Config) -> Results:
    path = config.file.path
    if not path.exists():
        raise UserError(f"There is no {short_path(path)}. Run `worktrain init` in a repository.")
    yield "ok", f"{short_path(path)}: {counted(len(config.triggers), 'trigger')} can start."
    for problem in config.file.problems:
        yield "warning" if problem.skipped is None else "failed", problem.message
    for warning in config.settings.warnings:
        yield "warning", warning
    served = (holder(config.settings.daemon_lock) or {}).get("triggersFile")
    if served and Path(served) != path:
        yield "warning", f"The daemon reads another file. To check that, add --config {served}"
    dotenv = config.settings.env_file
    if dotenv.exists() and dotenv.stat().st_mode & 0o077:
        yield "warning", f"{short_path(dotenv)} is not private. Run: chmod 600 {short_path(dotenv)}"


def _state(config: Config) -> Results:
    settings = config.settings
    # First, as only the daemon knows that its database was deleted, and opening it makes a new one.
    daemon = holder(settings.daemon_lock) or {}
    try:
        faults = call_api(settings, daemon, "/api/v2/faults") if "port" in daemon else []
    except UserError:
        if settings.database.exists():
            prepare(settings.database)  # an older release lacks the route, and this says to stop it
        raise
    yield from (("failed", f"The daemon is degraded. {fault['message']}") for fault in faults)
    if not faults and (low := resources.low_disk(settings)):
        yield "failed", str(low)
    if faults and not settings.database.exists():
        return
    require_none_lost(settings.database)
    with closing(Database(settings.database)) as store:
        store.verify()
    yield "ok", short_path(settings.database)
    process_limits.raise_open_file_limit()  # as the daemon does
    if warning := process_limits.file_limit_warning(config.max_concurrent):
        yield "warning", warning


def _workflows(config: Config) -> Results:
    """Count the workflows. A trigger's missing workflow was already reported under `config`."""
    workspaces = {t.workspace_path or NO_WORKSPACE for t in config.triggers.values()} or {
        Path.cwd()
    }
    listings = [config.catalog.listing(workspace) for workspace in sorted(workspaces)]
    ids = {entry.workflow.id for listing in listings for entry in listing.workflows}
    yield "ok", f"{counted(len(ids), 'workflow')} can be started."
    problems = [problem for listing in listings for problem in listing.troubles]
    problems += [file.errors[0] for listing in listings for file in listing.rejected]
    for problem in dict.fromkeys(problems):
        yield "warning", problem


def _model(config: Config) -> Results:
    settings = config.settings
    require_credentials(settings)
    agents = [trigger.agent_config for trigger in config.triggers.values()] or [AgentConfig()]
    models = [*(choose_model(settings, agent) for agent in agents), *described_models(settings)]
    for provider in configured_providers(settings):
        if provider not in map(provider_of, models):
            models.append(model_of_tier(settings, "mid", provider))
    for model in dict.fromkeys(models):
        yield from _try_model(settings, model)


def _try_model(settings: Settings, model: str) -> Results:
    from workrail_actors.llm.client import ModelClient  # the SDK takes a second to import
    from workrail_actors.llm.model_info import model_info

    greeting = {"role": "user", "content": [{"type": "text", "text": "Hi"}]}
    body, assembler = {"max_tokens": 1, "messages": [greeting]}, ReplyAssembler()
    with closing(ModelClient(settings, Cancel(), MODEL_TIMEOUT_S)) as client:
        answer = client.call(model, body, assembler, MODEL_TIMEOUT_S)
    if not isinstance(answer, Reply):
        dotenv, address = short_path(settings.env_file), BASE_URL_SETTINGS[provider_of(model)]
        fix = {
            CredentialsRejected: (
                f"Check the key, in the environment or in {dotenv}, and the account's credit."
            ),
            SpendLimit: "Raise the account's spend limit.",
            Transient: f"Check the network, HTTPS_PROXY and {address}, or try again.",
        }.get(type(answer), "Check the trigger's agentConfig.model, and `models` in config.json.")
        yield "failed", f"{model}: {answer.message.rstrip('.')}. {fix}"
        return
    yield "ok", f"{model} answers."
    if assembler.bill(body).estimated:
        yield "warning", f"{model} reports no token usage, so its cost will be estimated."
    if not model_info(settings, model).priced:
        fix = f"Give its prices and limits under `models` in {short_path(settings.config_file)}."
        yield "warning", f"{model} has no known price, so the highest is assumed. {fix}"


def _git(config: Config) -> Results:
    version = Git(Path("/"), {"PATH": config.settings.get("PATH")})("--version")
    number = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if number < (2, 32):
        raise UserError(f"{version} is too old. Install git 2.32 or later.")
    yield "ok", version
    if number < (2, 39) and any(trigger.auto_open_pr for trigger in config.triggers.values()):
        yield "warning", "It cannot resolve a pull request's conflicts. Install git 2.39 or later."


def _sandbox(config: Config) -> Results:
    unsandboxed = [trigger.id for trigger in config.triggers.values() if trigger.sandbox.off]
    for name in unsandboxed:
        yield "warning", f"{name} has `sandbox: off`: its agent can do all that you can."
    local = [t for t in config.triggers.values() if not (t.worker_label or t.sandbox.off)]
    in_image = [trigger for trigger in local if trigger.sandbox.image]
    for trigger in in_image:
        image = trigger.sandbox.image
        try:
            engine = config.probe.backend(image).name
            yield "ok", f"{trigger.id}: {engine} confined a trial command in {image}."
        except UserError as error:
            yield "failed", f"{trigger.id}: {error}"
    if not config.triggers or len(in_image) < len(local):
        backend = config.probe.backend()
        yield "ok", f"{backend.name} confined a trial command."
        yield "ok", limits.describe_enforcement(own_user_namespace=backend.mounts)
        if backend.name == "sandlock" and not signed_tcp.is_supported():
            cause = "This kernel has no TCP signatures, so other users can reach a run's servers."
            yield "warning", f"{cause} Install bubblewrap."


def _ports(config: Config) -> Results:
    if "port" in (daemon := holder(config.settings.daemon_lock) or {}):
        yield "ok", f"The daemon has {daemon['port']} and {daemon['consolePort']}."
        return
    read_only_port = (holder(config.settings.console_lock) or {}).get("consolePort")
    hosts = {
        "WORKRAIL_TRIGGER_PORT": config.host,
        "WORKRAIL_CONSOLE_PORT": config.settings.console_host,
    }
    for name, host in hosts.items():
        try:
            port = config.settings.port(name)
            if (name, port) == ("WORKRAIL_CONSOLE_PORT", read_only_port):
                yield "ok", f"`worktrain console` has {port}, and hands it to the daemon."
                continue
            with listen(host, port, name) as listener:
                yield "ok", f"{host}:{listener.getsockname()[1]} is free."
        except UserError as error:
            # The console picks a free port by itself, unless the operator set one.
            movable = name == "WORKRAIL_CONSOLE_PORT" and not config.settings.get(name)
            yield "warning" if movable else "failed", str(error)


def _service(config: Config) -> Results:
    if (manager := platform_manager(config.settings)).installed:
        require_key(manager)
        yield "ok", short_path(manager.file)
