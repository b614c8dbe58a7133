import json

import pytest

from workrail_actors.workflows.handoff import read_handoff


def test_the_first_block_that_is_a_handoff_is_read_though_it_holds_a_fence():
    fields = {"commitType": "fix", "commitSubject": "say new", "prBody": "```sh\nmake\n```"}
    notes = f'```json\n{{"a": 1}}\n```\nDone.\r\n```json\r\n{json.dumps(fields)}\r\n```\r\nBye.'

    handoff = read_handoff(notes)

    assert (handoff.subject, handoff.body) == ("fix: say new", "```sh\nmake\n```")
    assert handoff.prose.split()[-2:] == ["Done.", "Bye."]


def test_key_and_value_lines_serve_as_well():
    notes = (
        "- `commitType`: fix\n- commitScope: app\n**commitSubject:** fix(app): say new\n"
        "filesChanged:\n  - `app.py`\n  - docs/a.md\nprTitle: Say new\n- not a file"
    )

    handoff = read_handoff(notes)

    assert (handoff.subject, handoff.title) == ("fix(app): say new", "Say new")
    assert handoff.files == ("app.py", "docs/a.md")


@pytest.mark.parametrize("subject", ["feat: drop v1", "feat!: drop v1", "feat(api)!: drop v1"])
def test_a_subject_that_starts_with_its_type_is_not_given_it_again(subject):
    assert read_handoff(f"commitType: feat\ncommitSubject: {subject}").subject == subject


@pytest.mark.parametrize(
    "notes", ["", "Done.", '```json\n{"prTitle": 7', '```json\n{"prTitle": 7}']
)
def test_notes_with_no_usable_handoff_give_an_empty_one(notes):
    handoff = read_handoff(notes)

    assert (handoff.subject, handoff.title, handoff.body, handoff.files) == ("", "", "", ())
