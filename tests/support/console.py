"""Using the daemon's control API and its console."""

GATE = {"prompt": "Plan.", "requireConfirmation": {"kind": "human_approval"}}


def ask(site, path, method="GET", secret=None, headers=(), **options):
    """Send a request with the control token, or with another secret if one is given."""
    secret = secret or site.settings.token_file.read_text()
    headers = {"Authorization": f"Bearer {secret}", **dict(headers)}
    return site.http.request(method, site.console_url + path, headers=headers, **options)


def ticket(site):
    return ask(site, "/api/v2/tickets", "POST").json()["data"]["ticket"]


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)
