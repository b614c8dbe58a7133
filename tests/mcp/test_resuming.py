import shutil
from contextlib import closing

import pytest

from tests.support.catalogs import commit, flow, git
from workrail_actors.mcp.search import GitPosition, SearchQuery, find_runs, words_of
from workrail_actors.store.database import insert
from workrail_actors.store.file import MIGRATIONS, connect, prepare
from workrail_actors.store.mcp_search import BATCH_SIZE, MAX_RUNS, add_words, count_runs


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
        ("On the commit", "weak", "matched_head_sha", "matched_branch", "matched_repo_root"),
        ("On the branch", "weak", "matched_branch", "matched_repo_root"),
    ]
    assert [confidence for _, confidence, *_ in found(agent)[:2]] == ["medium", "medium"]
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


def test_the_latest_branch_is_offered_and_then_one_that_came_further(agent):
    first = agent.start()
    ahead = agent.go(agent.go(first, notes="One."), notes="Two." * 1000)
    agent.go(agent.go(first), notes="Afresh.")

    def offered():
        for candidate in agent.here("resume_session")["candidates"]:
            shown = agent.call("continue_workflow", **candidate["nextCall"]["params"])
            assert shown["pending"]["stepId"] == candidate["pendingStepId"]
            yield candidate["pendingStepId"], len(candidate["snippet"])

    assert [*offered()] == [("step-1", len("Afresh.")), ("step-2", 2048)]
    agent.call("checkpoint_workflow", checkpointToken=ahead["checkpointToken"])
    assert [*offered()] == [("step-2", 2048)]


@pytest.mark.parametrize(
    "asked",
    [
        {"query": "kubernetes upgrade"},
        {"query": '"*" OR ('},
        {"runId": "run_0"},
        {"gitBranch": "x"},
    ],
)
def test_a_search_that_matches_nothing_says_so_and_lists_recent_runs(agent, connect, asked):
    commit(agent.workspace, {"a": "a"})
    agent.start(goal="Fix the cart bug")

    reply, (text,) = (
        agent.here("resume_session", **asked),
        connect().here("resume_session", **asked),
    )

    assert reply["notice"].startswith("Nothing matches")
    assert [candidate["confidence"] for candidate in reply["candidates"]] == ["weak"]
    assert text.startswith(f"{reply['notice']}\n\n# Recent runs: 1 of 1")
    assert "Match: none." in text
    assert "notice" not in agent.here("resume_session", query="cart bug")


@pytest.mark.parametrize("query", ["auth", "ログイン", "go", "re-try_it"])
@pytest.mark.parametrize(("later", "waiting"), [(MAX_RUNS, MAX_RUNS + 2), (BATCH_SIZE, 2)])
def test_a_run_that_is_no_longer_recent_is_found_by_a_word_or_part_of_one(
    agent, query, later, waiting
):
    agent.go(agent.start(goal="Old"), notes="OAuth in Go: ログインを直す, then re-try_it.")
    for _ in range(later):
        agent.start()

    assert agent.sql("SELECT count(*) FROM mcp_new_words") == [(waiting,)]
    assert found(agent, query=query)[0][0] == "Old"


def test_a_match_can_have_one_word_in_the_index_and_one_that_is_still_waiting(agent):
    old = agent.start(goal="Cart")
    agent.go(old, notes="Cart.")
    for _ in range(BATCH_SIZE):
        agent.start()
    agent.go(agent.go(old), notes="Coupon.")

    assert agent.sql("SELECT words FROM mcp_search WHERE rowid = 1") == [(" cart ",)]
    assert found(agent, query="cart coupon")[0][:3] == ("Cart", "strong", "matched_notes")


def test_a_word_names_a_workflow_only_if_it_starts_a_part_of_the_id(agent):
    agent.start(agent.add(flow("team.hypothesis-check")))

    assert "notice" in agent.here("resume_session", query="upgrade the cluster")
    for query in "hypo", "check", "hypothesis-check", "team":
        assert found(agent, query=query)[0][2] == "matched_workflow_id"


def add_old_run(db, seq, *texts, repository="/busy"):
    """Store a run's row and words as the first release did."""
    names = {"session_id": f"sess_{seq}", "run_id": f"run_{seq}", "goal": texts[0]}
    where = {"workspace": repository, "repository": repository, "branch": "main", "head_sha": "a"}
    workflow = {"workflow_id": "team.line", "workflow_hash": "", "step_id": "work"}
    times = {"seq": seq, "started_at": seq, "updated_at": seq}
    insert(db, "mcp_runs", names | where | workflow | times)
    for text in texts:
        insert(db, "mcp_words", {"run": seq, "words": f" {text} "})


def best(db, text, repository="/busy"):
    here = GitPosition(repository, "main", "a")
    query = SearchQuery(frozenset(), words_of(text), here, False, frozenset({"query"}))
    match = find_runs(db, query)[0]
    return match.run.seq, match.reasons[0]


def test_runs_of_the_first_release_are_indexed_and_an_old_one_is_found_among_many(tmp_path):
    for file in MIGRATIONS.glob("00[1-6]_*.sql"):
        shutil.copy(file, tmp_path)
    prepare(path := tmp_path / "db", tmp_path)
    with closing(connect(path)) as old_server:
        old_server.execute("BEGIN")
        add_old_run(old_server, 1, "fix the cart", "oauth in go")
        add_old_run(old_server, 2, "fix the cart", repository='/a "quiet" one')
        for seq in range(3, 100):
            add_old_run(old_server, seq, "fix the cart" if seq % 2 else "port to go")
        old_server.execute("COMMIT")

        prepare(path)

        add_old_run(old_server, 100, "written after the upgrade")
    with closing(connect(path)) as db:
        assert best(db, "cart go") == (1, "matched_notes")
        assert best(db, "auth") == (1, "matched_notes_partial")
        assert best(db, "cart", '/a "quiet" one') == (2, "matched_notes")
        assert best(db, "upgrade") == (100, "matched_notes")
        assert [count_runs(db, each) for each in (None, "/busy", "/new")] == [100, 99, 0]


def test_a_search_does_not_read_more_runs_as_more_are_made(tmp_path):
    prepare(path := tmp_path / "db")
    costs, counting_costs, instructions = [], [], []
    with closing(connect(path)) as db:
        for numbers in range(1, 100), range(100, 2000):
            db.execute("BEGIN")
            for seq in numbers:
                add_old_run(db, seq, f"fix the cart {seq}")
            add_words(db, numbers[-1], ["done"])  # indexes what the first release wrote
            db.execute("COMMIT")
            instructions.clear()
            db.set_progress_handler(lambda: instructions.append(1), 1)
            assert best(db, "cart zebra") == (numbers[-1], "matched_notes_partial")
            costs.append(len(instructions))
            instructions.clear()
            assert count_runs(db, None) == count_runs(db, "/busy") == numbers[-1]
            counting_costs.append(len(instructions))
            db.set_progress_handler(None, 1)

    # The slack is for the index's segments, whose number varies. A scan would cost 20 times more.
    assert costs[1] < 3 * costs[0]
    assert counting_costs[1] <= counting_costs[0]
