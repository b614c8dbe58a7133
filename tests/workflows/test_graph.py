from tests.workflows.building import build, loop, step
from workrail_actors.workflows.graph import mermaid


def test_the_graph_shows_steps_conditions_and_loops_with_titles_as_plain_text():
    workflow = build(
        step(title='Say "<b>"\n#1', runCondition={"var": "n", "gt": 1}),
        loop({"type": "forEach", "items": "files"}, step("end", verification={"command": "make"})),
    )
    assert mermaid(workflow).splitlines() == [
        "flowchart TD",
        '  n1(["Sample"])',
        '  n2{"n #62; 1"}',
        "  n3[\"Say '#60;b#62;' #35;1\"]",
        '  subgraph n4 ["Loop"]',
        '    n5{"for each of files (at most 3)"}',
        '    n6["End (verify: make)"]',
        '    n7["Verify: End"]',
        "  end",
        '  n8(["done"])',
        "  n1 --> n2",
        "  n2 -->|yes| n3",
        "  n3 --> n5",
        "  n2 -->|no| n5",
        "  n5 -->|pass| n6",
        "  n6 --> n7",
        "  n7 --> n5",
        "  n5 -->|leave| n8",
    ]
