"""Connections to a fake forge, for tests that need no daemon."""

import time
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from workrail_actors.cancel import Cancel
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.triggers.sources import GitHubAccess


def connect(access, masker=None, cancel=None, clock=time.time, **values):
    settings = Settings(Path("unused"), values)
    return ForgeConnection(access, settings, masker or Masker(), cancel or Cancel(), clock)


@cache
def _app_key():
    return rsa.generate_private_key(65537, 2048)


def as_app(github):
    """Install the App, and return the access that signs in as it."""
    key = _app_key()
    github.app_public_key = key.public_key()
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    keys = {"token": None, "appId": int(github.app_id), "privateKey": pem.decode()}
    return GitHubAccess.model_validate(github.source() | keys)
