import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sandboxes import Host, put
from workrail_actors.cancel import Cancel, Cancelled
from workrail_actors.workspace.tools.base import ToolResult
from workrail_actors.workspace.tools.toolbox import WORKSPACE_TOOLS, Toolbox, summary_of

SCHEMAS = {name: tool.definition()["input_schema"] for name, tool in WORKSPACE_TOOLS.items()}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("host"))
    put(host.workspace / "a" / "b", "a\nb\n")
    return host


def test_the_tools_offer_one_spelling_of_each_argument():
    assert {name: schema["required"] for name, schema in SCHEMAS.items()} == {
        "Bash": ["command"],
        "Read": ["file_path"],
        "Write": ["file_path", "content"],
        "Edit": ["file_path", "old_string", "new_string"],
        "Glob": ["pattern"],
        "Grep": ["pattern"],
    }
    assert SCHEMAS["Grep"]["properties"]["-i"] == {"type": "boolean"}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("true", ToolResult("(no output)")),
        ("echo 1 failed; exit 1", ToolResult("Exit code 1\n1 failed\n")),
        ("echo broken >&2; exit 1", ToolResult("Exit code 1\nbroken\n", is_error=True)),
        ("exit 2", ToolResult("Exit code 2\n(no output)", is_error=True)),
    ],
)
def test_bash_tells_a_plain_no_from_a_failure(host, command, expected):
    assert host.tools()("Bash", command=command) == expected


def test_bash_reports_a_timeout_and_raises_on_a_cancel(host):
    toolbox, cancel = Toolbox(host.sandbox()), Cancel()
    result = toolbox.call("Bash", {"command": "sleep 600"}, timeout_s=0.1, cancel=cancel)
    assert result == ToolResult("Stopped after 0.1 s.\n(no output)", is_error=True)
    cancel.set()
    with pytest.raises(Cancelled):
        toolbox.call("Grep", {"pattern": "a"}, timeout_s=60, cancel=cancel)


def test_a_wrong_call_is_told_what_is_wrong(host):
    call = host.tools()
    assert "Did you mean 'Read'?" in call("read").text
    text = call("Read", offset=-1).text
    assert "file_path: Field required" in text
    assert "offset: Input should be greater than or equal to 0" in text


def test_either_spelling_of_the_path_a_null_and_a_quoted_number_are_understood(host):
    assert host.tools()("Read", file_path="a/b", offset="1", limit=None).text == "2\tb"


AWKWARD = ["a", "b", "/", ".", "..", "*", "{", "[", "(", "\\", "!", "\0", "\ud800", "\n", ","]
VALUES = st.one_of(
    st.lists(st.sampled_from(AWKWARD), max_size=5).map(lambda parts: "./" + "".join(parts)),
    st.sampled_from(["a/b", "", None, True, -1, 3, 10**30, 1.5, [], {}]),
)


@given(st.data())
def test_no_arguments_make_a_file_tool_raise(host, data):
    call = host.tools()
    for name in sorted(SCHEMAS.keys() - {"Bash"}):
        required = dict.fromkeys(SCHEMAS[name]["required"], VALUES)
        optional = {key: VALUES for key in SCHEMAS[name]["properties"] if key not in required}
        text = call(name, **data.draw(st.fixed_dictionaries(required, optional=optional))).text
        assert 0 < len(text.encode()) < 31_000


def test_a_summary_is_the_command_path_or_pattern():
    assert summary_of("Bash", {"command": "ls", "cwd": "a"}) == "ls"
    assert summary_of("Edit", {"file_path": "a.py", "old_string": "x"}) == "a.py"
    assert summary_of("Grep", {"pattern": "x", "path": "a"}) == "x"
    assert summary_of("Read", {"filePath": 3}) == ""
