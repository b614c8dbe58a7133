"""Choosing the remote that a run fetches from and pushes to, and the credentials for it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.domain.items import Head, Origin
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.errors import PATIENCE_S, HostFault, UserError
from workrail_actors.forges import remotes
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.own_pulls import open_pull_for
from workrail_actors.git import Git, Remote, without_ssh_alias
from workrail_actors.http import HttpRefused, TryLater
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.triggers.sources import ForgeAccess
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.git.checkout import UserCheckout
from workrail_actors.workspace.git.mirror import Mirror, mirrors_folder
from workrail_actors.workspace.git.upstream import Unreachable, Upstream


class RunRepository:
    """The repository that a run's settings name: by a checkout, by a URL, or by the forge."""

    def __init__(
        self, run_settings: RunSettings, settings: Settings, masker: Masker, cancel: Cancel
    ) -> None:
        self._run_settings, self._settings = run_settings, settings
        self._masker, self._cancel = masker, cancel

    @cached_property
    def git(self) -> Git:
        """The user's git, outside any repository."""
        return Git.for_user(Path("/"), self._settings, self._cancel)

    @cached_property
    def checkout(self) -> UserCheckout | None:
        """Raises UserError if the trigger names one that is gone, or is no repository."""
        path = self._run_settings.workspace_path
        return UserCheckout(path, self._settings, self._cancel) if path else None

    @property
    def origin_url(self) -> str | None:
        return self.checkout.origin_url if self.checkout else self._run_settings.repository

    @cached_property
    def forge_url(self) -> str | None:
        """`origin_url` with its real host, to match with a forge. Git is given the former."""
        git = self.checkout.git if self.checkout else self.git
        return without_ssh_alias(self.origin_url, git) if self.origin_url else None

    @property
    def user_config(self) -> dict[str, str]:
        """The user's git settings, for their identity and the names of their filters."""
        return dict(self.checkout.config if self.checkout else self.git.config_entries())

    def upstream(self, forge: ForgeConnection | None) -> Upstream:
        """The remote. If it is on the forge's host, it is reached over HTTPS with the token."""
        url = remotes.https_url(forge, self.forge_url) if forge else None
        signed_in = Remote(url, forge.token()) if forge and url else None
        if self.checkout:
            return Upstream.of_checkout(self.checkout, signed_in)
        if signed_in:
            return Upstream(self.git, signed_in)
        if self.origin_url:
            return Upstream(self.git, Remote(self.origin_url))
        raise UserError(
            "The forge gives no address on its own host to clone the repository from, or the "
            "trigger is not loaded. Give the trigger `repository: URL`."
        )

    def mirror(self, trigger: Trigger | None) -> Mirror:
        """The remote's mirror, with the trigger's present token. Raises Unreachable, UserError."""
        access = remotes.access_for(trigger, self.forge_url) if trigger else None
        if not access:
            return Mirror(self.upstream(None), mirrors_folder(self._settings))
        with self._connected(access) as forge:
            return Mirror(self.upstream(forge), mirrors_folder(self._settings))

    def head_to_continue(
        self, origin: Origin | None, trigger: Trigger | None, known_branches: Collection[str]
    ) -> Head | None:
        """The pull request that is open for the run's issue. Raises Unreachable, UserError."""
        source, wanted = trigger and trigger.source, self._run_settings
        opens_one = origin and origin.kind == "issue" and wanted.auto_open_pr
        if not (origin and opens_one and isinstance(source, ForgeAccess)):
            return None
        with self._connected(source) as forge:
            pull = open_pull_for(forge, origin.number, wanted.base_branch, known_branches)
        return pull.head if pull else None

    @contextmanager
    def _connected(self, access: ForgeAccess) -> Iterator[ForgeConnection]:
        try:
            with ForgeConnection(access, self._settings, self._masker, self._cancel) as forge:
                yield forge
        except TryLater as error:
            raise Unreachable(str(error)) from error
        except HttpRefused as error:
            # A token that has expired can be replaced, and the run then uses the new one.
            raise HostFault(str(error), topic="forge", patience_s=PATIENCE_S) from error
