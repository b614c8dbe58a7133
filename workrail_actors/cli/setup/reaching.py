"""Trying a trigger's way to its forge and its git remote."""

from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.forges import remotes
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import HttpError
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.git.clone import Clone, Unreachable
from workrail_actors.workspace.git.command import Git, Remote


def reach(trigger: Trigger, settings: Settings, masker: Masker) -> str:
    """What it reached; empty if it needs neither. Raises UserError."""
    reviews = getattr(trigger.source, "kind", None) == "pull" and not trigger.branch_strategy
    clone = None
    if reviews or trigger.strategy(None) != "none" or trigger.delivery.token:
        clone = Clone(Git.of(trigger.workspace_path, settings, Cancel()))
    origin_url = clone.origin_url() if clone else None
    remote, said = Remote("origin") if origin_url else None, []
    if access := remotes.access_for(trigger, origin_url):
        try:
            with ForgeConnection(access, settings, masker, Cancel()) as forge:
                said.append(f"signs in to {forge.repository.name} as {forge.login}")
                if url := remotes.https_url(forge, origin_url):
                    remote = Remote(url, forge.token())
        except HttpError as error:
            fix = "Check the trigger's token and address, and the network."
            raise UserError(f"{str(error).rstrip('.')}. {fix}") from error
    if clone:
        try:
            branch = clone.default_branch(remote) if remote or not trigger.base_branch else None
        except Unreachable as error:
            fix = (
                "Give the token the right to read and write the repository's code."
                if remote and remote.token
                else f"Make `git fetch` work in {trigger.workspace_path} without a prompt, "
                "or give the trigger the forge's token as delivery.token."
            )
            raise UserError(f"{error} {fix}") from error
        said.append(f"starts from {'origin/' * bool(remote)}{trigger.base_branch or branch}")
    return ", and ".join(said)


def git_version(settings: Settings) -> str:
    return Git(Path("/"), Cancel(), {"PATH": settings.get("PATH")}, ())("--version")
