"""`worktrain init`."""

import os
import re
import shlex
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import click
from pydantic import SecretStr

from workrail_actors.agent.prompt import DEFAULT_SOUL, default_soul_file
from workrail_actors.cancel import Cancel
from workrail_actors.cli.output import Screen, short_path, warn
from workrail_actors.cli.worktrain import init_triggers
from workrail_actors.cli.worktrain.init_hosts import find_package_hosts
from workrail_actors.cli.worktrain.init_recipes import Recipe, recipe_for
from workrail_actors.cli.worktrain.init_tools import node_mismatch
from workrail_actors.cli.worktrain.options import config_option
from workrail_actors.domain.forges import FORGE_WORDS, FORGES, ForgeName, forge_of_host
from workrail_actors.errors import UserError
from workrail_actors.forges.remotes import from_remote
from workrail_actors.git import host_of, without_ssh_alias
from workrail_actors.llm.models import require_credentials
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings, read_text
from workrail_actors.triggers.file import load_triggers, search_path
from workrail_actors.workspace.git.checkout import UserCheckout
from workrail_actors.yaml_files import load_yaml

_DOTENV = """\
# Secrets, as NAME=value. The daemon reads them here, also when it runs as a service.
# ANTHROPIC_API_KEY=
""" + "".join(f"# {forge.token_variable}=\n" for forge in FORGES.values())
_ANSWERS: dict[str, ForgeName | None] = {**FORGE_WORDS, "neither": None}


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Ask nothing. Leave out what cannot be found.")
@config_option
def init(yes: bool, config_path: Path | None) -> None:
    """Set up the repository that you are in.

    It reads the remote, the test command and the package hosts, and writes triggers.yml and the
    soul file. It overwrites nothing: a second repository is added to the file in use.
    """
    ask = not yes
    settings, screen = load_settings(), Screen()
    root, origin = _repository(settings)
    daemon_file = (holder(settings.daemon_lock) or {}).get("triggersFile")
    path = _file_in_use(settings, config_path, daemon_file)
    taken, existing = _existing_ids(path, settings, root)
    forge, notes, has_commands = None, [], False
    if existing:
        name, added = existing[0], f"{short_path(path)} has it already, as {', '.join(existing)}"
        found = []
    else:
        name, recipe = _free_name(root, taken), _recipe(root, settings, ask)
        forge, has_commands = _forge(origin, settings, ask), bool(recipe.check)
        added = f"{'Added to' if path.exists() else 'Created'} {short_path(path)}"
        packages = find_package_hosts(root, settings)
        entries = init_triggers.render_entries(name, root, recipe, forge, packages)
        init_triggers.add_entries(path, entries)
        notes += packages.notes
        found = [
            ("Forge", " on ".join(forge.address.values()) if forge else "none found"),
            ("Setup", "\n".join(recipe.setup) or "none"),
            ("Checks", recipe.check or "none found"),
            ("Hosts", ", ".join(packages.hosts) or "none, so the agent has no network"),
        ]
        if not recipe.check:
            notes.append("Put your test command under `checks`, so that results are proved.")
    for label, text in [("Repository", short_path(root)), *found]:
        screen.prose(text, (f"{label:<12}", "dim"), indent=0)
    screen.line()
    screen.line(added)
    dotenv = settings.env_file
    for file, text in (default_soul_file(settings), DEFAULT_SOUL), (dotenv, _DOTENV):
        if init_triggers.create_file(file, text):
            screen.line(f"Created {short_path(file)}")
    if missing := _missing_secrets(settings, forge):
        notes.append(f"Put {' and '.join(missing)} in {short_path(dotenv)}")
    if forge and not forge.has_token:
        notes.append(
            f"If `git fetch` needs a password or an ssh agent, also uncomment the `delivery` line "
            f"of the trigger {name}."
        )
    if daemon_file and Path(daemon_file) != path:
        notes.append(f"The daemon that is running reads another file: {daemon_file}")
    # Without the option, the commands would find another file.
    is_default = search_path(settings, None)[-1] == path
    option = "" if is_default else f" --config {shlex.quote(str(path))}"
    serve = "worktrain daemon reload" if daemon_file else f"worktrain daemon{option}"
    screen.heading("Next")
    for note in notes:
        screen.prose(note)
    screen.commands([f"worktrain doctor{option}", f"worktrain doctor --checks{option}", serve])
    if not existing:
        url = f"http://127.0.0.1:{settings.port('WORKRAIL_TRIGGER_PORT')}/webhook/{name}"
        screen.heading("Then, for a first run" + ("" if daemon_file else ", in another terminal"))
        screen.commands([f"""curl {url} -d '{{"goal": "Fix ..."}}'""", "worktrain status"])
    if forge:
        screen.heading(f"For a {forge.description.pull_noun}, once the daemon runs")
        screen.prose("Create the label `worktrain`, and put it on an issue. To follow that issue:")
        screen.commands([f"worktrain trigger why {name}-fix NUMBER"])
    # Without its forge's token a trigger is skipped, so there would be nothing to try.
    if ask and has_commands and (not forge or forge.has_token):
        _offer_dry_run(path)


def _offer_dry_run(path: Path) -> None:
    question = "\nTry the setup and checks now, in a temporary clone? It calls no model"
    if sys.stdin.isatty() and sys.stdout.isatty() and click.confirm(question, default=True):
        from workrail_actors.cli.worktrain.doctor import doctor  # slow to import

        click.get_current_context().invoke(doctor, dry_run=True, config_path=path)


def _repository(settings: Settings) -> tuple[Path, str | None]:
    """The root of the current git repository, and the URL of its `origin`."""
    try:
        checkout = UserCheckout(Path.cwd(), settings, Cancel())
    except UserError as error:
        raise UserError(
            f"Run `worktrain init` in a git repository. Here, {error.__cause__ or error}."
        ) from error
    if not checkout.git.commit_id("HEAD"):
        raise UserError(f"{checkout.top} has no commit yet, and runs start from one. Commit first.")
    origin = checkout.origin_url
    return checkout.top, origin and without_ssh_alias(origin, checkout.git)


def _file_in_use(settings: Settings, named: Path | None, daemon_file: str | None) -> Path:
    if named:
        return (named / "triggers.yml" if named.is_dir() else named).absolute()
    found = search_path(settings, None)[-1]
    return Path(daemon_file) if daemon_file and not found.exists() else found


def _existing_ids(path: Path, settings: Settings, root: Path) -> tuple[set[str], list[str]]:
    """All trigger ids in the file, and the ids of those whose workspace is this repository."""
    if not path.exists():
        return set(), []
    file = load_triggers(path, settings, check_workflow=lambda _id, _workspace: None)
    # Read the YAML too, to include triggers that are skipped, such as for a missing token.
    listed = (load_yaml(read_text(path)) or {}).get("triggers") or ()
    workspaces = {str(e.get("id")): e.get("workspacePath") for e in listed if isinstance(e, dict)}
    workspaces |= {
        t.id: str(t.workspace_path.resolve()) for t in file.triggers.values() if t.workspace_path
    }
    return set(workspaces), [name for name, folder in workspaces.items() if folder == str(root)]


def _free_name(root: Path, taken: Collection[str]) -> str:
    base = re.sub(r"[^a-z0-9_]+", "-", root.name.lower()).strip("-") or "project"
    names = (f"{base}-{number}" if number > 1 else base for number in count(1))
    return next(n for n in names if not any(x in taken for x in (n, f"{n}-fix", f"{n}-review")))


def _recipe(root: Path, settings: Settings, ask: bool) -> Recipe:
    recipe = recipe_for(
        root, settings.get("PATH", os.defpath), warn, partial(node_mismatch, settings)
    )
    if recipe.check or not ask:
        return recipe
    check = _prompt("Which command runs the tests? (Enter for none)", "")
    setup = check and _prompt("Which installs what they need? (Enter for none)", "")
    return Recipe((setup,) if setup else (), check)


def _forge(origin: str | None, settings: Settings, ask: bool) -> init_triggers.ForgeTemplate | None:
    if not (origin and (host := host_of(origin))):
        return None
    named = None
    if ask and not forge_of_host(host):
        choices = click.Choice(_ANSWERS, case_sensitive=False)
        named = _ANSWERS[_prompt(f"Which forge is {host}?", "neither", choices)]
    with suppress(UserError):
        access = from_remote(origin, named, SecretStr("not used"))
        return init_triggers.forge_template(access, settings)
    return None


def _prompt(question: str, default: str, choices: click.Choice[str] | None = None) -> str:
    try:
        return str(click.prompt(question, default, type=choices, show_default=False)).strip()
    except click.Abort:
        raise UserError("Nothing was written. With --yes, `init` asks no questions.") from None


def _missing_secrets(settings: Settings, forge: init_triggers.ForgeTemplate | None) -> list[str]:
    names = [forge.description.token_variable] if forge and not forge.has_token else []
    try:
        require_credentials(settings)
    except UserError:
        return ["ANTHROPIC_API_KEY", *names]
    return names
