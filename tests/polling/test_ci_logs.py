"""What a round is told of the CI that only one forge has."""

from tests.support.forge import OPERATOR
from tests.support.gitea_actions import Runner
from tests.support.model import said
from tests.support.tending import Tending, append
from tests.support.waiting import eventually

WORKFLOW = """\
name: CI
on: pull_request
jobs:
  lint: {runs-on: linux, steps: [run: ruff]}
  test: {runs-on: linux, steps: [run: pytest]}
"""


def test_a_round_gets_the_log_of_the_job_that_failed_in_gitea_actions(gitea, site):
    gitea.api("PATCH", "", has_actions=True)
    # Gitea lists the runs of Actions to no other account.
    (owners,) = gitea.server.api("GET", f"/orgs/{gitea.owner}/teams")
    gitea.server.api("PUT", f"/teams/{owners['id']}/members/{OPERATOR}")
    gitea.repo.push("main", {".gitea/workflows/ci.yml": WORKFLOW})
    shop, runner = Tending(site, gitea), Runner(gitea)
    shop.start()
    shop.open_pull()
    site.model.plan("Follow up", *append("fixed"))
    red = "\x1b[31m41 is not 42\x1b[0m"
    outcomes = {"lint": ("success", "All tidy."), "test": ("failure", red)}

    for _ in outcomes:
        runner.run_next_job(outcomes.get)

    assert shop.settled(*eventually(shop.poll)).state == "success"
    told = said(site.model.last("Follow up"))
    assert ("The job CI / test failed" in told, "41 is not 42" in told) == (True, True)
    assert ("All tidy" in told, "[31m" in told) == (False, False)


def test_a_job_that_was_cancelled_in_gitea_actions_starts_no_round(gitea, site):
    gitea.api("PATCH", "", has_actions=True)
    gitea.repo.push("main", {".gitea/workflows/ci.yml": WORKFLOW})
    shop, runner = Tending(site, gitea), Runner(gitea)
    shop.start()
    pull = shop.open_pull()
    outcomes = {"lint": ("success", ""), "test": ("cancelled", "")}

    for _ in outcomes:
        runner.run_next_job(outcomes.get)

    assert (shop.poll(), shop.record(pull).ci) == ([], "incomplete")


def test_a_gitlab_pipeline_for_merged_results_counts_only_for_the_head_that_it_merged(lab, site):
    shop, forge = Tending(site, lab.forge), lab.forge
    shop.start()
    pull = shop.open_pull()
    shop.repo.push("main", {"other.py": "x\n"})
    forge.report_ci(forge.start_merged_results(pull), "test", "failure", "41 is not 42")

    shop.follow_up(*append("fixed"))

    assert "41 is not 42" in said(site.model.last("Follow up"))
    assert (shop.poll(), shop.record(pull).ci) == ([], None)
