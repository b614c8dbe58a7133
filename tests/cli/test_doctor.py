import shutil
import socket

import pytest

from tests.support.commands import as_json, words, worktrain
from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab
from workrail_actors.demo.model import error


def failures(site, **variables):
    findings = as_json(site, "doctor", status=1, **variables)["findings"]
    return {f["area"]: f["message"] for f in findings if f["verdict"] == "failed"}


def test_a_correct_setup_passes_and_its_file_is_named(site, model):
    site.trigger()

    lines = words(worktrain(site, "doctor"))

    assert lines[0] == "✓ config ~/.workrail/triggers.yml: 1 trigger can start."
    assert {line.split()[1] for line in lines if line.startswith("✓")} == {
        "config",
        "state",
        "workflows",
        "model",
        "git",
        "sandbox",
        "ports",
    }
    assert lines[-1] == "Ready to run."
    assert [request["max_tokens"] for request in model.requests[""]] == [1]


def test_every_failure_is_found_at_once_and_has_a_fix(site):
    taken = site.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    site.trigger("typo", workflowId="two-step")
    site.trigger("no-repository", autoCommit=True)

    found = failures(
        site,
        ANTHROPIC_API_KEY="",
        WORKRAIL_SANDBOX="cardboard",
        WORKRAIL_TRIGGER_PORT=str(taken.getsockname()[1]),
    )

    assert "Did you mean 'two-steps'?" in found["config"]
    assert "Set ANTHROPIC_API_KEY" in found["model"]
    assert "Clone the repository there" in found["access"]
    assert "Set it to" in found["sandbox"]
    assert "set WORKRAIL_TRIGGER_PORT to another" in found["ports"]


def test_a_key_that_the_api_refuses_fails(site, model):
    site.trigger()
    model.otherwise = error(401, "authentication_error", "invalid x-api-key")

    assert "Check the key" in failures(site)["model"]


def test_with_no_file_or_a_broken_one_it_says_what_to_do(site):
    assert "worktrain init" in failures(site)["config"]
    site.triggers_file.write_text("triggers: [")
    assert f"{site.triggers_file}:1" in failures(site)["config"]


@pytest.mark.parametrize(
    ("version", "opens_pulls", "verdicts"),
    [
        ("2.31.8", False, ["failed"]),
        ("2.34.1", False, ["ok"]),
        ("2.34.1", True, ["ok", "warning"]),
        ("2.39.0", True, ["ok"]),
    ],
)
def test_an_old_git_is_judged_by_what_the_triggers_need(site, version, opens_pulls, verdicts):
    forge = site.cleanup.enter_context(FakeGitHub())
    source = forge.source() | {"events": "issues.opened"}
    site.trigger(provider=forge.provider(), source=source, autoOpenPR=opens_pulls)
    site.trigger("typo", workflowId="missing")  # so that every case exits with 1
    (git := site.root / "old" / "git").parent.mkdir()
    git.write_text(
        f'#!/bin/sh\ncase "$*" in *--version) echo git version {version} ;;\n'
        f'*) exec {shutil.which("git")} "$@" ;; esac\n'
    )
    git.chmod(0o755)

    report = as_json(site, "doctor", status=1, PATH=f"{git.parent}:{site.env['PATH']}")

    assert [f["verdict"] for f in report["findings"] if f["area"] == "git"] == verdicts


def test_the_ports_of_a_running_daemon_are_no_failure(site):
    site.trigger()
    site.start_here()

    assert as_json(site, "doctor", WORKRAIL_TRIGGER_PORT=site.url.rpartition(":")[2])["ok"]


@pytest.mark.parametrize("kind", [FakeGitHub, FakeGitLab])
def test_doctor_signs_in_to_the_forge_and_says_when_the_token_is_refused(site, kind):
    forge = site.cleanup.enter_context(kind())
    keys = {"provider": forge.provider(), "source": forge.source() | {"events": "issues.opened"}}
    site.trigger("good", **keys)
    site.trigger("bad", **keys | {"source": keys["source"] | {"token": "dummy-wrong-token"}})

    findings = as_json(site, "doctor", status=1)["findings"]

    good, bad = (finding for finding in findings if finding["area"] == "access")
    assert (good["verdict"], bad["verdict"]) == ("ok", "failed")
    assert "signs in to acme/shop as" in good["message"]
    assert "401" in bad["message"]
    assert "dummy-wrong-token" not in str(findings)
