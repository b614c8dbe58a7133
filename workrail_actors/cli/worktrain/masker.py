"""Finding the daemon's secrets, for a command whose output must not hold them."""

from pathlib import Path

from workrail_actors.cli.output import warn
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.masking import Masker
from workrail_actors.service.config import load_config, secret_settings
from workrail_actors.settings import Settings


def daemon_masker(settings: Settings, config_path: Path | None) -> Masker:
    """It uses the running daemon's triggers.yml, if none is named. A broken one gets a warning."""
    in_use = (holder(settings.daemon_lock) or {}).get("triggersFile")
    masker = Masker(secret_settings(settings))
    try:
        masker.add(load_config(config_path or (Path(in_use) if in_use else None)).secrets)
    except UserError as error:
        warn(masker.text(f"The triggers' secrets are not masked. {error}"))
    return masker
