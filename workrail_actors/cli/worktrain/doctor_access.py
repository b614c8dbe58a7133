"""`worktrain doctor`'s check that each trigger can reach its forge and its remote, and deliver."""

from workrail_actors.cancel import Cancel
from workrail_actors.cli.worktrain.doctor_results import Level, Results
from workrail_actors.errors import UserError
from workrail_actors.forges import remotes
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.base import Right, TokenAction
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.http import HttpError
from workrail_actors.masking import Masker
from workrail_actors.repositories.remotes import RunRepository
from workrail_actors.service.config import Config
from workrail_actors.settings import Settings
from workrail_actors.triggers.sources import ForgeAccess
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.git.upstream import PushRefused, Unreachable

# For each `delivery.kind` that posts on a forge: what it does, and the right that it needs.
_POSTING: dict[str, tuple[str, TokenAction]] = {
    "review": ("post reviews", "open pull requests"),
    "github_draft_review": ("post reviews", "open pull requests"),
    "comment": ("comment", "comment"),
    "gitlab_mr_note": ("comment", "comment"),
}


def check_access(masker: Masker, config: Config) -> Results:
    for trigger in config.triggers.values():
        try:
            if not (reached := _try_access(trigger, config.settings, masker)):
                continue
            rights = [
                *_rights(trigger, config.settings, masker),
                *_delivery_token(trigger, config.settings, masker),
            ]
            granted = [message for level, message in rights if level == "ok"]
            yield "ok", f"{trigger.id}: {'. '.join([reached, *granted])}"
            yield from ((level, f"{trigger.id}: {text}") for level, text in rights if level != "ok")
        except UserError as error:
            yield "failed", f"{trigger.id}: {error}"


def _try_access(trigger: Trigger, settings: Settings, masker: Masker) -> str:
    """Connect to a trigger's forge and git remote, and describe what worked.

    Returns an empty string if it needs neither. Raises UserError if one cannot be reached.
    """
    repository = RunRepository(trigger, settings, masker, Cancel())
    clones = trigger.branch_strategy != "none"
    origin_url = repository.forge_url if clones or trigger.delivery.token else None
    results, upstream = [], None
    if access := remotes.access_for(trigger, origin_url):
        try:
            with ForgeConnection(access, settings, masker, Cancel()) as forge:
                results.append(f"signs in to {forge.repository.name} as {forge.login}")
                upstream = repository.upstream(forge) if clones else None
        except HttpError as error:
            fix = "Check the trigger's token and address, and the network."
            raise UserError(f"{str(error).rstrip('.')}. {fix}") from error
    if clones:
        upstream = upstream or repository.upstream(None)
        try:
            default_branch, _ = upstream.head()
        except Unreachable as error:
            where = f"in {trigger.workspace_path}" if trigger.workspace_path else "for that address"
            fix = (
                "Give the token permission to read and write the repository's code."
                if upstream.remote.token
                else f"Make `git fetch` work {where} without a prompt, "
                "or give the trigger the forge's token as delivery.token."
            )
            raise UserError(f"{error} {fix}") from error
        if not (branch := trigger.base_branch or default_branch):
            raise UserError("The repository has no default branch. Name one as baseBranch.")
        results.append(f"starts from {'' if upstream.is_checkout else 'origin/'}{branch}")
    return ", and ".join(results)


def _rights(trigger: Trigger, settings: Settings, masker: Masker) -> Results:
    """Check that the token may do what the trigger's deliveries need, before a run is paid for."""
    repository = RunRepository(trigger, settings, masker, Cancel())
    asks_origin = trigger.delivery.token and not isinstance(trigger.source, ForgeAccess)
    if not (access := remotes.access_for(trigger, repository.forge_url if asks_origin else None)):
        return
    try:
        with ForgeConnection(access, settings, masker, Cancel()) as forge:
            rights = _read_rights(forge)
            upstream = repository.upstream(forge) if trigger.auto_open_pr else None
    except HttpError as error:
        yield "warning", f"The token's permissions could not be read: {error}"
        return
    unable = [] if trigger.delivery.token and not asks_origin else _unable_to_post(trigger, rights)
    yield from (("failed", f"The token {problem}") for problem in unable)
    # The status comment is not worth a failure, or a second line.
    needed: dict[TokenAction, Level] = {} if asks_origin or unable else {"comment": "warning"}
    if upstream:
        needed["open pull requests"] = "failed"
    if upstream and upstream.remote.token:  # otherwise git uses the user's own credentials
        needed |= {"push": "failed", "change workflow files": "warning"}
    lacking = [rights[name] for name in needed if name in rights and rights[name].granted is False]
    for right in lacking:
        yield (
            needed[right.action],
            f"The token may not {right.action}. It needs {right.permission}.",
        )
    if not upstream or any(right.action == "push" for right in lacking):
        return
    # Few tokens can read their own permissions, but every remote answers a request to push.
    try:
        upstream.check_push()
    except (PushRefused, Unreachable) as error:
        push = rights.get("push") if upstream.remote.token else None
        cause = error.__cause__ or error
        yield (
            "failed",
            f"It cannot push: {cause}." + (f" It needs {push.permission}." if push else ""),
        )
        return
    workflows = rights.get("change workflow files") if upstream.remote.token else None
    unknown = workflows and workflows.granted is None
    note = (
        f" To change workflow files, it needs {workflows.permission}."
        if workflows and unknown
        else ""
    )
    yield "ok", f"It may push.{note}"


def _delivery_token(trigger: Trigger, settings: Settings, masker: Masker) -> Results:
    """Check the second token of a trigger that has both a `source` and a `delivery.token`."""
    if not (isinstance(trigger.source, ForgeAccess) and trigger.delivery.token):
        return
    access = remotes.with_token(trigger.source, trigger.delivery.token)
    try:
        with ForgeConnection(access, settings, masker, Cancel()) as forge:
            login = forge.login or trigger.delivery.login or "an App"
            _ = forge.repository  # its error says when the token cannot see the repository
            rights = _read_rights(forge)
    except HttpError as error:
        yield "failed", f"{str(error).rstrip('.')}. Check delivery.token."
        return
    yield "ok", f"delivery.token signs in as {login}."
    yield from (("failed", f"delivery.token {text}") for text in _unable_to_post(trigger, rights))


def _read_rights(forge: ForgeConnection) -> dict[TokenAction, Right]:
    return {right.action: right for right in DRIVERS[forge.forge].writer(forge, "", None).rights()}


def _unable_to_post(trigger: Trigger, rights: dict[TokenAction, Right]) -> list[str]:
    """What a token with these rights cannot post of `delivery.kind`, and the fix for each."""
    needs = (_POSTING[kind] for kind in trigger.delivery.kind if kind in _POSTING)
    return [
        f"may not {words}. It needs {right.permission}."
        for words, action in dict.fromkeys(needs)
        if (right := rights.get(action)) and right.granted is False
    ]
