import signal
import subprocess
from urllib.parse import urlsplit

from tests.support.commands import worktrain
from tests.support.console import ask
from tests.support.editors import free_port
from tests.support.history import add_run, open_db


def pass_from(site, output):
    link = urlsplit(next(word for word in output.split() if word.startswith("http://")))
    site.console_url = f"http://{link.netloc}"
    ticket = {"X-Ticket": link.fragment.removeprefix("ticket=")}
    return site.http.post(f"{site.console_url}/sign-in", headers=ticket).json()["data"]["pass"]


def read_only_console(site):
    """A read-only console, and a pass for it."""
    process = site.spawn("console", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return process, pass_from(site, next(line for line in process.stdout if "http://" in line))


def test_the_browser_gets_its_link_by_a_private_file_and_never_the_token(site):
    site.trigger()
    site.start_here()
    seen, browser = site.root / "arguments", site.root / "browser"
    browser.write_text(f'#!/bin/sh\necho "$@" > {seen}\n')
    browser.chmod(0o700)

    output = site.cli("console", env=site.env | {"BROWSER": str(browser)}).stdout

    page = site.state / "console.html"
    assert seen.read_text().strip() == page.as_uri()
    assert page.stat().st_mode & 0o077 == 0
    assert output.split()[-1] in page.read_text()
    assert site.settings.token_file.read_text() not in output + page.read_text()
    assert ask(site, "/", secret=pass_from(site, output)).status_code == 200


def test_with_no_daemon_it_is_read_only_even_if_the_triggers_are_broken(site):
    run = add_run(open_db(site), "Left in the queue")
    site.triggers_file.write_text("triggers: [")
    process, given = read_only_console(site)

    page = ask(site, f"/runs/{run.id}", secret=given).text
    assert "Left in the queue" in page
    assert "Read-only" in page
    assert "<button" not in page
    assert ask(site, f"/api/v2/sessions/{run.id}/kill", "POST", given).status_code == 503
    assert "has problems" in ask(site, "/triggers", secret=given).text
    assert pass_from(site, worktrain(site, "console", "--no-open").output)  # from the same server

    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert "Traceback" not in process.stdout.read()


def test_a_daemon_that_starts_takes_over_the_port_and_honours_the_pass(site):
    site.env["WORKRAIL_CONSOLE_PORT"] = str(free_port())
    site.trigger()
    process, given = read_only_console(site)
    assert "hands it to the daemon" in worktrain(site, "doctor").stdout

    site.start_here()

    assert process.wait(60) == 0
    assert "Start a run" in ask(site, "/", secret=given).text
