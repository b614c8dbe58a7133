import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.catalogs import flow, put
from tests.support.editors import line_of_steps

NODES = "SELECT count(*) FROM mcp_nodes"


def step(**fields):
    return {"id": "work", "title": "Work", "prompt": "Do it."} | fields


def at(answer):
    return answer["pending"]["stepId"]


def test_a_run_goes_from_its_first_step_to_an_end_without_tokens(agent):
    answer = agent.start(modelTier="heavy")
    assert re.fullmatch(r"ct_[\w-]{24}", answer["continueToken"])
    assert re.fullmatch(r"ck_[\w-]{24}", answer["checkpointToken"])
    assert answer["nextIntent"] == "perform_pending_then_continue"
    assert answer["pending"]["modelTier"] == "heavy"

    for number in range(3):
        assert at(answer) == f"step-{number}"
        call = answer["nextCall"]
        answer = agent.call(call["tool"], **call["params"], output={"notesMarkdown": "Done."})

    assert answer == {
        "kind": "ok",
        "isComplete": True,
        "pending": None,
        "nextIntent": "complete",
        "nextCall": None,
        "preferences": {"autonomy": "guided", "riskPolicy": "conservative"},
    }
    assert agent.sql("SELECT step_id, completed_at NOT NULL FROM mcp_runs") == [(None, 1)]


def test_a_run_keeps_its_workflow_and_its_tokens_in_another_server(agent, connect):
    first = agent.start()
    other = connect(WORKRAIL_JSON_RESPONSES="true")
    other.add(line_of_steps(1))

    assert at(other.go(first, notes="Done.")) == "step-1"
    assert other.go(other.start(), notes="Done.")["isComplete"]


def test_a_used_token_replays_the_same_step_and_says_if_the_payload_differs(agent):
    steps = [step(id="one"), step(id="two", prompt="Use {{tool}}."), step()]
    first = agent.start(agent.add(flow(steps=steps)))
    second = agent.go(first, notes="Done.", context={"tool": "a saw"})
    agent.go(second, notes="Done.", context={"tool": "a drill"})

    assert agent.go(first, notes="Done.", context={"tool": "a saw"}) == second
    changed = agent.go(first, notes="Other.")
    assert "already used" in changed.pop("notices")[0]
    assert changed == second
    assert "Use a saw." in second["pending"]["prompt"]
    assert agent.sql(NODES) == [(3,)]


def test_advances_that_race_in_two_servers_are_recorded_once(agent, connect):
    first, servers = agent.start(), [agent, connect(WORKRAIL_JSON_RESPONSES="true")]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: servers[n % 2].go(first, notes=f"By {n}."), range(8)))

    assert len({answer["continueToken"] for answer in answers}) == 1
    assert sum("notices" not in answer for answer in answers) == 1
    assert agent.sql(NODES) == [(2,)]


def test_a_rehydrate_shows_that_step_with_its_history_and_advancing_from_it_forks(agent):
    second = agent.go(agent.start(), notes="Early notes.")
    third = agent.go(second, notes="Late notes.")

    again = agent.go(second, context={"lost": 1})

    assert (at(again), again["nextIntent"]) == ("step-1", "rehydrate_only")
    assert re.search("branches: 1.*Late notes.*Early notes", again["pending"]["prompt"], re.DOTALL)
    assert "not stored" in again["notices"][0]
    assert agent.sql(NODES) == [(3,)]
    forked = agent.go(again, notes="Other notes.")
    assert forked["continueToken"] != third["continueToken"]
    assert re.search("branches: 2.*Other notes", agent.go(second)["pending"]["prompt"], re.DOTALL)
    assert "Late notes" not in agent.go(forked)["pending"]["prompt"]
    assert agent.go(third, notes="Done.")["isComplete"]
    assert agent.go(forked, notes="Done.")["isComplete"]


@pytest.mark.parametrize("was_blocked", [False, True])
def test_a_stale_token_forks_with_a_notice_and_the_finished_branch_is_offered(agent, was_blocked):
    first = agent.start()
    stale = agent.go(first, output={}) if was_blocked else first
    other = agent.go(first)
    for notes in "One.", "Two.", "The result.":
        other = agent.go(other, notes=notes)
        assert "notices" not in other

    forked = agent.go(stale, notes="Late.")

    (notice,) = forked["notices"]
    assert "forked it. The other branch is complete." in notice
    assert agent.go(stale, notes="Late.") == forked
    assert "notices" not in agent.go(forked, notes="On.")
    assert "The result." in agent.go(re.search(r"st_[\w-]{24}", notice)[0])["recovery"]
    latest, finished = agent.here("resume_session")["candidates"]
    assert (latest["pendingStepId"], finished["isComplete"]) == ("step-2", True)
    assert "The result." in agent.go(finished["resumeToken"])["recovery"]


@pytest.mark.parametrize("key", ["context", "contextVariables"])
def test_a_run_starts_with_the_context_that_it_is_given(agent, key):
    steps = [
        step(id="small", runCondition={"not": {"var": "big"}}),
        step(prompt="{{big}} {{goal}}"),
    ]
    agent.add(flow(steps=steps))

    first = agent.start("team.flow", **{key: {"big": "Yes", "goal": "Other"}})

    assert (at(first), first["pending"]["prompt"].splitlines()[0]) == ("work", "Yes Test")
    assert agent.start(**{key: {"constructor": 1}})["code"] == "VALIDATION_ERROR"


def test_the_token_alone_brings_back_the_goal_workflow_context_and_artifacts(agent):
    first = agent.start(goal="Fix the cart")
    second = agent.go(
        first, notes="Seen.", artifacts=[{"file": "café.py"}], context={"risk": "low"}
    )

    prompt = agent.go(second)["pending"]["prompt"]

    assert "(team.line)\nGoal: Fix the cart\n" in prompt
    assert '### Context\n- risk: "low"\n' in prompt
    assert prompt.endswith('**step-0**\nSeen.\nArtifacts: [{"file": "café.py"}]')
    assert len(prompt) < 400


def test_a_checkpoints_notes_can_be_searched_and_come_back_until_the_step_is_done(agent):
    first = agent.start()
    for sent in {"notesMarkdown": "Half."}, {"notes": "Half."}, {"notes": "Counted zebras."}:
        agent.call("checkpoint_workflow", checkpointToken=first["checkpointToken"], **sent)
    agent.go(first, output={})

    (found,) = agent.here("resume_session", query="zebras")["candidates"]

    assert (found["confidence"], found["snippet"]) == ("strong", "Counted zebras.")
    resumed = agent.go(found["resumeToken"])
    saved = "this step\n**Checkpoint 1**\nHalf.\n\n**Checkpoint 2**\nCounted zebras."
    assert resumed["pending"]["prompt"].endswith(saved)
    assert "Half." not in agent.go(agent.go(resumed, notes="All."))["pending"]["prompt"]


def test_a_checkpoint_can_be_repeated_and_its_resume_token_shows_but_never_advances(agent):
    first = agent.start()

    marked = agent.call("checkpoint_workflow", checkpointToken=first["checkpointToken"])

    assert agent.call("checkpoint_workflow", checkpointToken=first["checkpointToken"]) == marked
    assert marked["nextCall"] == first["nextCall"]
    assert agent.go(marked["resumeToken"], notes="Done.")["code"] == "TOKEN_SCOPE_MISMATCH"
    assert at(agent.go(marked["resumeToken"], intent="rehydrate")) == "step-0"


def test_a_wrong_token_is_told_apart_from_an_altered_and_an_unknown_one(agent):
    first = agent.start()
    token = first["continueToken"]
    altered = token[:-1] + ("B" if token.endswith("A") else "A")

    for wrong in "", "ct_short", f"{token}x", first["checkpointToken"]:
        assert agent.go(wrong)["code"] == "TOKEN_INVALID_FORMAT"
    for forged in altered, f"st_{token[3:]}":
        assert agent.go(forged)["code"] == "TOKEN_BAD_SIGNATURE"
    assert at(agent.go(f" {token}\n")) == "step-0"
    agent.sql("DELETE FROM mcp_nodes")
    assert agent.go(token)["code"] == "TOKEN_UNKNOWN_NODE"


def test_damaged_data_is_named_and_its_run_is_not_offered(agent, connect):
    first = agent.start()
    agent.sql("DELETE FROM workflows")
    assert connect().go(first)["code"] == "PRECONDITION_FAILED"

    first = agent.start()
    agent.sql("UPDATE mcp_nodes SET state = '{'")

    assert agent.go(first, notes="Done.")["code"] == "SESSION_NOT_HEALTHY"
    assert agent.here("resume_session")["candidates"] == []


@pytest.mark.parametrize("context", [{"constructor": 1}, {"big": "x" * 300_000}])
def test_a_refused_advance_leaves_its_token_unused(agent, context):
    first = agent.start()

    assert agent.go(first, notes="Done.", context=context)["code"] == "VALIDATION_ERROR"

    assert "notices" not in agent.go(first, notes="Done.")


def test_a_block_names_a_new_token_and_the_old_one_only_replays_it(agent):
    rule = {"type": "contains", "value": "proof", "message": "Give proof."}
    first = agent.start(agent.add(flow(steps=[step(validationCriteria=[rule])])))

    blocked = agent.go(first, notes="Trust me.")

    assert (blocked["kind"], blocked["retryable"], at(blocked)) == ("blocked", True, "work")
    assert blocked["blockers"]["blockers"][0]["code"] == "INVALID_REQUIRED_OUTPUT"
    assert blocked["validation"]["issues"] == ["Give proof."]
    assert blocked["nextCall"]["params"] == {"continueToken": blocked["retryContinueToken"]}
    assert agent.go(first, notes="Trust me.") == blocked
    assert agent.go(blocked)["kind"] == "ok"
    assert agent.go(blocked["retryContinueToken"], notes="The proof.")["isComplete"]


def test_ten_blocks_end_the_retries_and_the_error_shows_the_way_out(agent):
    answer = agent.go(agent.start(), notes="Done.")
    for _ in range(10):
        answer = agent.go(answer, output={})
        assert answer["kind"] == "blocked"

    refusal = agent.go(answer, notes="Valid now.")

    assert refusal["code"] == "PRECONDITION_FAILED"
    rescan = agent.call("continue_workflow", **refusal["details"]["nextCall"]["params"])
    assert "already went on" not in rescan["pending"]["prompt"]
    assert at(agent.go(rescan, notes="Valid now.")) == "step-2"


def test_an_assessment_asks_for_its_follow_up_and_then_comes_back_as_stored(agent):
    dimension = {"id": "risk", "purpose": "How risky.", "levels": ["low", "high"]}
    effect = {"kind": "require_followup", "guidance": "Dig deeper."}
    consequence = {"when": {"anyEqualsLevel": "high"}, "effect": effect}
    steps = [step(assessmentRefs=["gate"], assessmentConsequences=[consequence])]
    declared = [{"id": "gate", "purpose": "To judge.", "dimensions": [dimension]}]

    def rate(answer, level):
        artifact = {"kind": "wr.assessment", "dimensions": {"risk": level}}
        return agent.go(answer, notes="Done.", artifacts=[artifact])

    blocked = rate(agent.start(agent.add(flow(steps=steps, assessments=declared))), "high")

    assert blocked["assessmentFollowup"]["guidance"] == "Dig deeper."
    (assessed,) = rate(blocked, "LOW")["stepContext"]["assessments"]
    assert assessed["dimensions"] == [{"dimensionId": "risk", "level": "low"}]
    assert len(assessed["normalizationNotes"]) == 1


def test_rules_and_references_come_at_the_start_and_on_a_rehydrate_only(agent):
    guide = put(agent.workspace / "guide.md", "")
    reference = {"id": "guide", "title": "Guide", "source": "guide.md", "purpose": "Style."}
    fields = {"metaGuidance": ["Be brief."], "references": [reference | {"authoritative": True}]}
    steps = [step(id="one"), step(requireConfirmation=True)]

    first = agent.start(agent.add(flow(steps=steps, **fields)))
    second = agent.go(first, notes="Done.")

    for answer in first, agent.go(second):
        assert "Be brief." in answer["pending"]["prompt"]
        assert answer["references"][0]["resolvedPath"] == str(guide)
    assert "Be brief." not in json.dumps(second)
    assert "references" not in second
    assert second["nextIntent"] == "await_user_confirmation"


def test_a_rehydrate_warns_that_a_binding_has_changed(agent):
    slot = {"slotId": "critic", "purpose": "Who reviews.", "default": "nobody"}
    workflow = flow(steps=[step(prompt="Ask {{wr.bindings.critic}}.")], extensionPoints=[slot])
    put(agent.workspace / ".workrail/bindings.json", {"critic": "ann"})
    first = agent.start(agent.add(workflow))

    put(agent.workspace / ".workrail/bindings.json", {"critic": "bob"})

    assert agent.go(first)["warnings"] == [
        {"code": "BINDING_DRIFT", "slotId": "critic", "pinnedValue": "ann", "currentValue": "bob"}
    ]


def test_a_late_step_costs_the_store_no_more_than_an_early_one(agent):
    answer = agent.go(agent.start(agent.add(line_of_steps(200))), notes="A.", context={"k": "v"})
    instructions, costs = [], []
    with agent.tree.store.reading() as reader:
        reader.set_progress_handler(lambda: instructions.append(1), 1)
    agent.tree.store.write(lambda db: db.set_progress_handler(lambda: instructions.append(1), 1))

    for number in range(190):
        instructions.clear()
        answer = agent.go(answer, notes=" ".join(f"word-{number}-{n}" for n in range(20)))
        costs.append(len(instructions))

    batches = range(29, 190, 32)  # every 32nd text, counting the goal and the first notes
    assert [n for n in range(5, 190) if not 0 < costs[n] <= costs[5]] == [*batches]
    assert agent.sql("SELECT count(*) FROM mcp_contexts") == [(2,)]


def test_a_start_with_a_used_key_gives_the_same_run_as_it_began(agent):
    first = agent.start(key="a")
    agent.go(first, notes="Done.")
    agent.add(line_of_steps(1))

    assert agent.start(key="a") == first
    assert agent.sql("SELECT count(*) FROM mcp_runs") == [(1,)]

    for other in {"key": "b"}, {"key": "a", "goal": "Another"}, {}, {}:
        agent.start(**other)
    assert agent.sql("SELECT count(*) FROM mcp_runs") == [(5,)]


def test_a_crash_in_a_tool_says_where_this_homes_log_is(agent):
    step = agent.start()
    agent.tools._runs = None

    failure = agent.go(step, notes="Done.")

    assert failure["code"] == "INTERNAL_ERROR"
    assert str(agent.home / "events/mcp") in failure["details"]["suggestion"]
