import json

from tests.support.catalogs import flow, put


def ids(answer):
    return [item["workflowId"] for item in answer["workflows"]]


def test_a_listing_gives_tags_first_and_then_the_workflows_of_a_tag(agent):
    agent.add(flow("plain"))

    summary = agent.here("list_workflows")

    assert summary["workflows"] == []
    counts = {tag["id"]: tag["count"] for tag in summary["tagSummary"]}
    assert (counts["team"], counts["custom"], counts["coding"]) == (1, 1, 2)
    assert ids(agent.here("list_workflows", tags=["team", "custom"])) == ["plain", "team.line"]
    assert agent.here("list_workflows", tags=["none"])["tagSummary"] == summary["tagSummary"]
    assert [tag["id"] for tag in json.loads(agent.tools.tags())["tags"]] == list(counts)


def test_a_workflow_is_listed_under_its_declared_tags_and_still_under_its_namespace(agent):
    agent.add(flow("acme.ship", tags=["release", "coding"]))
    agent.add(flow("wr.discovery"))

    counts = {tag["id"]: tag["count"] for tag in agent.here("list_workflows")["tagSummary"]}

    assert (counts["release"], counts["coding"], counts["design"]) == (1, 3, 1)
    assert not {"acme", "wr"} & counts.keys()
    for tag in "release", "acme":
        assert ids(agent.here("list_workflows", tags=[tag])) == ["acme.ship"]
    assert json.loads(agent.tools.tags())["workflows"]["acme.ship"]["tags"] == ["release", "coding"]


def test_an_unknown_tag_is_named(agent):
    listing = agent.here("list_workflows", tags=["team", "codng"])

    assert ids(listing) == ["team.line"]
    assert listing["warnings"] == ["No workflow has the tag 'codng'. Did you mean 'coding'?"]


def test_a_listing_says_how_stale_each_workflow_may_be(agent):
    agent.add(flow("team.current", validatedAgainstSpecVersion=3))
    agent.add(flow("team.old", validatedAgainstSpecVersion=1))

    items = agent.here("list_workflows", tags=["team", "coding"])["workflows"]

    levels = [item.get("staleness", {}).get("level") for item in items]
    assert levels == ["none", "possible", "likely", None, None]


def test_an_attached_source_serves_every_workspace_until_it_is_detached(agent, tmp_path):
    shared = put(tmp_path / "shared/flow.json", flow()).parent
    for _ in range(2):
        attached = agent.call("manage_workflow_source", action="attach", path=str(shared))
    assert attached == {"action": "attach", "path": str(shared)}

    listing = agent.here("list_workflows", includeSources=True, tags=["ignored"])

    assert "team.flow" in ids(listing)
    (source,) = (s for s in listing["sources"] if s["sourceKey"] == f"custom:{shared}")
    assert (source["category"], source["sourceMode"]) == ("managed", "live_directory")
    assert source["effectiveWorkflowCount"] == 1
    shared.rename(tmp_path / "moved")
    assert (
        agent.here("list_workflows")["staleRoots"] == agent.start()["staleRoots"] == [str(shared)]
    )
    agent.call("manage_workflow_source", action="detach", path=str(shared))
    assert "staleRoots" not in agent.start()


def test_inspect_shows_the_first_step_only_and_its_hash_covers_them_all(agent):
    before = agent.here("inspect_workflow", workflowId="team.line")
    workflow = json.loads((agent.home / "workflows/team.line.json").read_text())
    workflow["steps"][2]["prompt"] = "Changed."
    agent.add(workflow)

    after = agent.here("inspect_workflow", workflowId="team.line", mode="metadata")

    assert before["compiled"]["preview"]["stepId"] == "step-0"
    assert before["visibility"]["category"] == "personal"
    assert set(after["compiled"]) == {"schemaVersion", "sourceKind", "workflowId"}
    assert after["workflowHash"] != before["workflowHash"]


def test_a_missing_workflow_a_broken_one_and_a_missing_workspace_are_each_explained(agent):
    agent.add(flow("team.broken", version="one"))

    missing, broken = agent.start("team.lin"), agent.start("team.broken")

    assert (missing["code"], broken["code"]) == ("NOT_FOUND", "PRECONDITION_FAILED")
    assert "Did you mean 'team.line'?" in missing["message"]
    (rejected,) = agent.here("list_workflows")["validationWarnings"]
    assert (rejected["workflowId"], rejected["errors"]) == ("team.broken", [broken["message"]])
    assert "not a directory" in agent.start(workspacePath=str(agent.home / "no"))["warnings"][0]
