"""Using the daemon's control API and its console."""

from tests.support.commands import as_json, worktrain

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


def add_user(site, name, role):
    """Returns the user's sign-in `link` and API `token`."""
    worktrain(site, "user", "add", name, "--role", role)
    return as_json(site, "user", "link", name)


def sign_in(site, link):
    headers = {"X-Ticket": link.partition("#ticket=")[2]}
    return site.http.post(f"{site.console_url}/sign-in", headers=headers)
