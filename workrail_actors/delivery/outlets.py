"""The ways out that a delivery may take, each opened on request, and all closed together."""

from contextlib import ExitStack, closing
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.delivery.parcel import Parcel
from workrail_actors.errors import UserError
from workrail_actors.forges import hosting
from workrail_actors.forges.connection import Connection
from workrail_actors.forges.github_writer import GitHubWriter
from workrail_actors.forges.gitlab_writer import GitLabWriter
from workrail_actors.forges.transport import Transport
from workrail_actors.forges.writer import Writer
from workrail_actors.settings import Settings
from workrail_actors.store.deliveries import Kind
from workrail_actors.triggers.sources import Access
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workspace.clone import Clone
from workrail_actors.workspace.git import Git


class Outlets(ExitStack):
    """`trigger` is today's, so that a mended token or address is used on the next attempt."""

    def __init__(
        self, parcel: Parcel, trigger: Trigger | None, settings: Settings, cancel: Cancel
    ) -> None:
        super().__init__()
        self.settings, self.known_trigger = settings, trigger
        self._parcel, self._cancel = parcel, cancel

    @property
    def trigger(self) -> Trigger:
        if not self.known_trigger:
            name = self._parcel.run.trigger_id
            raise UserError(f"The trigger {name!r} is not loaded. Restore it, and reload.")
        return self.known_trigger

    def clone(self) -> Clone:
        return Clone(Git.of(Path(self._parcel.run.workspace), self.settings, self._cancel))

    def transport(self) -> Transport:
        return self.enter_context(closing(Transport(self.settings, self._cancel)))

    def writer(self) -> Writer:
        trigger, parcel = self.trigger, self._parcel
        keys, sourced = trigger.delivery, isinstance(trigger.source, Access)
        if not (
            access := hosting.access_for(trigger, None if sourced else self.clone().origin_url())
        ):
            raise UserError(
                f"The trigger {trigger.id!r} has no token for its forge. "
                "Add `delivery: {token: $GITHUB_TOKEN}` to it, and reload."
            )
        # Beside a source, `delivery.token` is who speaks: a draft review shows to its author alone.
        kind = parcel.delivery.kind
        own_voice = keys.token and not (sourced and (kind.is_code or kind is Kind.STATUS))
        if own_voice:
            access = access.model_copy(update={"token": keys.token, "app_id": None})
        forge = self.enter_context(Connection(access, self.settings, parcel.masker, self._cancel))
        origin = parcel.request.origin
        if origin and origin.repository_id != forge.repository.id:
            raise UserError(f"The trigger's source is no longer {origin.repository}. Restore it.")
        writer = GitHubWriter if forge.forge == "github" else GitLabWriter
        return writer(forge, parcel.run.id, keys.login if own_voice else None)
