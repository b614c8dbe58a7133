"""The allow-listed environment of a run's commands."""

import os
from pathlib import Path

from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings

# Each names something that commands may also read.
PATH_VARIABLES = (
    *("JAVA_HOME", "GOROOT", "PYENV_ROOT", "RBENV_ROOT", "NVM_DIR", "RUSTUP_HOME", "VOLTA_HOME"),
    *("ASDF_DATA_DIR", "MISE_DATA_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"),
    *("REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"),
)
_PLAIN = ("PATH", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYENV_VERSION")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_MODEL_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK")
# These managers look under $HOME unless told otherwise, and commands get another home.
_UNDER_HOME = {
    "RUSTUP_HOME": ".rustup",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
}
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def operator_home(settings: Settings) -> Path:
    return settings.path("HOME") or Path.home()


def refuse_secrets(options: SandboxOptions, settings: Settings, masker: Masker) -> None:
    # Setup may have a registry's token, which is a known secret too, but never the model's key.
    model_keys = Masker(settings.get(name) for name in _MODEL_KEYS)
    for key, names, known in (
        ("env", options.env, masker),
        ("env", options.env, model_keys),
        ("setupEnv", options.setup_env, model_keys),
    ):
        for name in names:
            if known.text(value := settings.get(name)) != value:
                raise UserError(
                    f"sandbox.{key} names {name}, whose value holds one of the daemon's secrets, "
                    "and commands never get those. Remove it. A private index's own token "
                    "belongs in sandbox.setupEnv."
                )


def inherited(
    options: SandboxOptions, settings: Settings, masker: Masker, *, setup: bool
) -> dict[str, str]:
    """What commands get of the daemon's environment."""
    home = operator_home(settings)
    found = {name: str(home / at) for name, at in _UNDER_HOME.items() if os.path.isdir(home / at)}  # noqa: PTH112
    found |= {name: settings.get(name) for name in (*_PLAIN, *PATH_VARIABLES) if settings.get(name)}
    if setup or options.network or options.off:
        # A proxy's address with a password in it has to be asked for by name.
        found |= {name: settings.get(name) for name in _PROXIES if "@" not in settings.get(name)}
    found = {name: value for name, value in found.items() if value and masker.text(value) == value}
    named = (*options.env, *options.setup_env) if setup else options.env
    return (
        {"PATH": os.defpath, "LANG": "C.UTF-8"}
        | _UNATTENDED
        | found
        | {name: settings.get(name) for name in named if settings.get(name)}
    )
