"""Installing, starting and removing the service."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from workrail_actors.cli.service.launchd import Launchd
from workrail_actors.cli.service.manager import WORKTRAIN, Manager
from workrail_actors.cli.service.systemd import Systemd
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings, load_settings

# Variables that change what the daemon does, besides those that triggers.yml names.
_SETTINGS = ("ANTHROPIC_", "AWS_", "WORKFLOW_", "WORKRAIL_", "WORKTRAIN_")
_NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


def manager_here(settings: Settings) -> Manager:
    return Launchd(settings) if sys.platform == "darwin" else Systemd(settings)


def install(manager: Manager, config_path: Path | None) -> tuple[Path, list[str]]:
    """Gives the triggers.yml that the service will use, and what the operator should know."""
    from workrail_actors.triggers.file import search_path

    triggers_file = search_path(manager.settings, config_path)[-1]
    if not triggers_file.exists():
        raise UserError("There is no triggers.yml yet. Run `worktrain init` in a repository.")
    if manager.file.exists() and not manager.installed:
        raise UserError(
            f"{manager.file} starts another program. Stop that, and move the file away. "
            f"Any secrets in it belong in {manager.settings.home / '.env'}."
        )
    warnings = [*_what_it_would_lack(manager, triggers_file)]
    command, again = [*WORKTRAIN, "daemon", "--config", str(triggers_file)], manager.installed
    manager.file.parent.mkdir(parents=True, exist_ok=True)
    manager.file.write_bytes(manager.definition(command, manager.environment))
    try:
        return triggers_file, warnings + manager.enable()
    except UserError as error:
        if not again:
            manager.file.unlink()
        raise UserError(
            f"{error}\nWithout a service manager, run `worktrain daemon`, which stays in the "
            "foreground. Over ssh or sudo, log in as this user first."
        ) from error


def _what_it_would_lack(manager: Manager, triggers_file: Path) -> Iterator[str]:
    """The service does not get this shell's variables, so read the files as it will."""
    from workrail_actors.service.config import load_config

    theirs, dotenv = load_settings(manager.environment), manager.settings.home / ".env"
    if unseen := [
        name
        for name, value in sorted(os.environ.items())
        if name.upper().startswith(_SETTINGS + _NETWORK)
        and name not in manager.environment
        and value != theirs.get(name)
    ]:
        yield f"The service will not get {', '.join(unseen)} from this shell. Use {dotenv}."
    yield from load_config(triggers_file, manager.environment).warnings


def require_key(manager: Manager) -> None:
    from workrail_actors.llm.models import require_credentials

    try:
        require_credentials(load_settings(manager.environment))
    except UserError as error:
        raise UserError(
            "The service has no model key, as it does not get this shell's variables. "
            f"Put ANTHROPIC_API_KEY, or AWS_PROFILE, in {manager.settings.home / '.env'}"
        ) from error


def start(manager: Manager) -> None:
    if not manager.installed:
        raise UserError(
            "No service is installed. Run `worktrain daemon install` first, "
            "or `worktrain daemon` to stay in the foreground."
        )
    require_key(manager)
    try:
        manager.start()
    except UserError as error:
        raise not_started(manager, str(error)) from error


def not_started(manager: Manager, cause: str) -> UserError:
    return UserError(f"{cause}\nRun `worktrain doctor`, or see: {manager.where_output_is}")
