"""Sending requests to the daemon's control API."""


def ask(site, path, method="GET", secret=None, headers=(), **options):
    """Send a request with the control token, or with another secret if one is given."""
    secret = secret or site.settings.token_file.read_text()
    headers = {"Authorization": f"Bearer {secret}", **dict(headers)}
    return site.http.request(method, site.console_url + path, headers=headers, **options)


def ticket(site):
    return ask(site, "/api/v2/tickets", "POST").json()["data"]["ticket"]
