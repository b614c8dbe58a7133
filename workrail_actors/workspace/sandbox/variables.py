"""Which environment variables a run's commands get from the daemon."""

import os
from collections.abc import Mapping
from pathlib import Path

from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings

# Commands get these variables, and may also read the files and folders that they name.
PATH_VARIABLES = (
    "JAVA_HOME",
    "GOROOT",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "NVM_DIR",
    "RUSTUP_HOME",
    "VOLTA_HOME",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
)
_BASIC_VARIABLES = ("PATH", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "PYENV_VERSION")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_MODEL_KEYS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
)
# Version managers default to these folders under $HOME, but commands get a different $HOME.
_UNDER_HOME = {
    "RUSTUP_HOME": ".rustup",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
}
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def operator_home(settings: Settings) -> Path:
    """The home folder of the user who runs the daemon."""
    return settings.path("HOME") or Path.home()


def refuse_secrets(options: SandboxOptions, settings: Settings, masker: Masker) -> None:
    """Raise UserError if `sandbox.env` or `sandbox.setupEnv` would expose a daemon secret."""
    # Setup may be given a secret such as a package registry's token, but never the model's key.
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


def guard_secrets(
    options: SandboxOptions, env: Mapping[str, str], settings: Settings, masker: Masker
) -> None:
    """Raise UserError if commands would get a daemon's secret, and mask what only setup gets."""
    for name, value in env.items():
        if masker.text(value) != value:
            raise UserError(
                f"env.{name} holds one of the daemon's secrets, and commands never get those. "
                "Give it another value."
            )
    refuse_secrets(options, settings, masker)
    masker.add(settings.get(name) for name in options.setup_env if name not in options.env)


def command_environment(
    options: SandboxOptions, settings: Settings, masker: Masker, *, setup: bool
) -> dict[str, str]:
    """The variables for a command: a fixed allow-list, plus those that the trigger names."""
    home = operator_home(settings)
    found = {name: str(home / at) for name, at in _UNDER_HOME.items() if os.path.isdir(home / at)}  # noqa: PTH112
    found |= _values(settings, *_BASIC_VARIABLES, *PATH_VARIABLES)
    if options.image:  # its own variables say where its tools are
        found = _values(settings, "USER", "LOGNAME", "TZ")
    if setup or options.network or options.off:
        # A proxy URL that contains a password is passed only if the trigger names its variable.
        found |= {name: settings.get(name) for name in _PROXIES if "@" not in settings.get(name)}
    found = {name: value for name, value in found.items() if value and masker.text(value) == value}
    named = (*options.env, *options.setup_env) if setup else options.env
    defaults = {} if options.image else {"PATH": os.defpath}
    return defaults | {"LANG": "C.UTF-8"} | _UNATTENDED | found | _values(settings, *named)


def host_environment(settings: Settings) -> dict[str, str]:
    """The variables for an operator's program outside the sandbox: the basics, proxies and CAs."""
    return _values(settings, "HOME", *_BASIC_VARIABLES, *PATH_VARIABLES, *_PROXIES)


def _values(settings: Settings, *names: str) -> dict[str, str]:
    return {name: value for name in names if (value := settings.get(name))}
