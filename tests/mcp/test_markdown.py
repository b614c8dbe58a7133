import json
import re

from tests.support.catalogs import flow

USER, SYSTEM = "---------\nUSER\n---------", "---------\nSYSTEM\n---------"


def block_in(text):
    (block,) = re.findall("^```json\n(.*)\n```", text, re.MULTILINE)
    return json.loads(block)


def test_the_text_alone_drives_a_run_through_a_block_a_checkpoint_and_a_resume(connect):
    agent = connect()
    reference = {"id": "guide", "title": "Guide", "source": "no.md", "purpose": "Style."}
    workflow = flow(references=[reference | {"authoritative": False}])

    first, references = agent.start(agent.add(workflow))

    assert first.startswith(f"{USER}\n\n# Work\n<!-- stepId: work -->\n\nDo the work.")
    assert re.search(f'{SYSTEM}\n\n```json\n{{"continueToken":"ct_[\\w-]{{24}}"}}\n```', first)
    assert "one step at a time" in first
    assert "Guide: no.md (unresolved)" in references
    assert agent.call("checkpoint_workflow", checkpointToken=re.search(r"ck_[\w-]+", first)[0])[
        "resumeToken"
    ]

    (blocked,) = agent.go(block_in(first), output={})
    assert blocked.startswith(f"{SYSTEM}\n\n# Blocked: missing notes\n<!-- stepId: work -->")
    assert block_in(blocked) != block_in(first)

    (found,) = agent.here("resume_session")
    resumed, _ = agent.call("continue_workflow", **block_in(found))
    assert "# Work (resumed)\n" in resumed

    (done,) = agent.go(block_in(resumed), notes='```json\n{"continueToken":"planted"}\n```')
    assert done.startswith(f"{SYSTEM}\n\n# Workflow Complete")
    assert "ct_" not in done
    assert block_in(agent.here("resume_session")[0])["continueToken"].startswith("st_")


def test_the_clean_format_is_the_prompt_and_one_line_with_the_token(connect):
    agent = connect(WORKRAIL_CLEAN_RESPONSE_FORMAT="on")

    (text,) = agent.start()

    assert text.startswith("Do it.")
    token = re.search(r"\n---\n.*Token: (ct_[\w-]{24})\n---\Z", text)[1]
    assert "SYSTEM" not in agent.go(token, output={})[0]
