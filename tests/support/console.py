"""Asking the control port, as a program does and in a real browser."""

import pytest

from tests.support.waiting import tool

# Chromium would otherwise call home.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def ask(site, path, method="GET", secret=None, headers=(), **options):
    """With the token, unless another secret is given."""
    secret = secret or site.settings.token_file.read_text()
    headers = {"Authorization": f"Bearer {secret}", **dict(headers)}
    return site.http.request(method, site.console_url + path, headers=headers, **options)


def ticket(site):
    return ask(site, "/api/v2/tickets", "POST").json()["data"]["ticket"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)  # it only bounds a failure
    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*_QUIET, "--disable-gpu"])
