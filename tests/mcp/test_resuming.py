import pytest

from tests.support.catalogs import commit, flow, git


def found(agent, **arguments):
    candidates = agent.here("resume_session", **arguments)["candidates"]
    return [(c["sessionTitle"], c["confidence"], *c["whyMatched"]) for c in candidates]


@pytest.fixture
def elsewhere(tmp_path):
    return {"workspacePath": str(commit(tmp_path / "elsewhere", {"a": "a"}, branch="unrelated"))}


def test_runs_are_ranked_by_what_they_match_and_five_are_given(agent, elsewhere):
    commit(agent.workspace, {"a": "first"}, branch="topic")
    agent.start(goal="On the branch")
    commit(agent.workspace, {"a": "second"}, branch="topic-two")
    agent.go(agent.start(goal="By notes", **elsewhere), notes="The ＬＯＧＩＮ has a timeout.")  # noqa: RUF001
    agent.start(goal="Some timeouts", **elsewhere)
    agent.start(agent.add(flow("team.login")), goal="By workflow", **elsewhere)
    agent.start(goal="On the commit")
    agent.start(goal="Newest", **elsewhere)

    assert found(agent, query="login timeout") == [
        ("By notes", "strong", "matched_notes"),
        ("Some timeouts", "medium", "matched_notes_partial"),
        ("By workflow", "medium", "matched_workflow_id"),
        ("On the commit", "medium", "matched_head_sha", "matched_branch", "matched_repo_root"),
        ("On the branch", "medium", "matched_branch", "matched_repo_root"),
    ]
    assert agent.here("resume_session")["totalEligible"] == 6
    assert agent.here("resume_session", sameWorkspaceOnly=True)["totalEligible"] == 2
    newest = agent.here("resume_session")["candidates"][2]
    assert (newest["sessionTitle"], newest["confidence"]) == ("Newest", "weak")
    for key in "runId", "sessionId":
        assert found(agent, **{key: newest[key]})[0] == ("Newest", "strong", "matched_exact_id")
    assert found(agent, gitBranch="unrelated", gitHeadSha="0" * 40)[0][2] == "matched_branch"


def test_ties_go_to_this_repository_then_to_the_unfinished_then_to_the_latest(agent, elsewhere):
    agent.start(goal="Older")
    agent.start(goal="Newer")
    agent.go(agent.start(agent.add(flow()), goal="Finished"), notes="Done.")
    agent.start(goal="Elsewhere", **elsewhere)

    assert [title for title, *_ in found(agent)] == ["Newer", "Older", "Finished", "Elsewhere"]


def test_a_worktree_counts_as_its_repository(agent, tmp_path):
    commit(agent.workspace, {"a": "a"})
    git(agent.workspace, "worktree", "add", tmp_path / "linked")
    agent.start(goal="Поправить вход", workspacePath=str(tmp_path / "linked"))

    assert found(agent, query="ВХОД", sameWorkspaceOnly=True)[0][2] == "matched_notes"


def test_a_run_is_found_by_its_branch_before_the_first_commit(agent):
    git(agent.workspace, "init", "--initial-branch", "first-try")
    agent.start()

    assert found(agent) == [("Test", "medium", "matched_branch", "matched_repo_root")]


def test_the_token_leads_to_the_most_recently_active_branch(agent):
    first = agent.start()
    ahead = agent.go(agent.go(first, notes="One."), notes="Two." * 1000)
    agent.go(agent.go(first), notes="Afresh.")

    def offered():
        (candidate,) = agent.here("resume_session")["candidates"]
        shown = agent.call("continue_workflow", **candidate["nextCall"]["params"])
        assert shown["pending"]["stepId"] == candidate["pendingStepId"]
        return candidate["pendingStepId"], len(candidate["snippet"])

    assert offered() == ("step-1", len("Afresh."))
    agent.call("checkpoint_workflow", checkpointToken=ahead["checkpointToken"])
    assert offered() == ("step-2", 2048)
