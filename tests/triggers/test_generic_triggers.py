import json
import textwrap

import pytest

from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.triggers.file import load_triggers, search_path
from workrail_actors.triggers.payload_mapping import context_of, goal_of, should_dispatch

HEAD = "triggers:\n  - id: a\n    provider: generic\n    workflowId: w\n    workspacePath: .\n"


@pytest.fixture
def load(tmp_path):
    """Loads a file whose first trigger has these further lines, from line 6 on."""

    def load(lines="", *, text=None, check=lambda *_: None, **environ):
        path = tmp_path / "triggers.yml"
        path.write_bytes((text or HEAD + textwrap.indent(lines, "    ") + "\n").encode())
        return load_triggers(
            path, load_settings({"WORKRAIL_HOME": str(tmp_path), **environ}), check
        )

    return load


def test_the_defaults(load, tmp_path):
    file = load()

    trigger, config = file.triggers["a"], file.triggers["a"].agent_config
    assert file.problems == ()
    assert (trigger.workspace_path, trigger.concurrency_mode, trigger.queue_limit) == (
        tmp_path,
        "serial",
        10,
    )
    assert (config.max_turns, config.max_session_minutes, config.max_cost_usd) == (200, 60, 10)
    assert not trigger.sandbox.off


def test_a_file_saved_on_windows_with_numbers_as_text_reads_like_a_clean_one(load):
    clean = HEAD + "    goal: Résumé 日本\n    agentConfig:\n      maxTurns: 100\n"
    saved = "\ufeff" + clean.replace("100", '"1e2"').replace("\n", "\r\n") + "    hmacSecret:\r\n"

    assert load(text=saved) == load(text=clean)


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        (
            "concurrencyMode: paralel",
            6,
            "must be one of serial, parallel. Did you mean 'parallel'?",
        ),
        ("agentConfig:\n  maxTurns: 0", 7, "agentConfig.maxTurns: Input should be greater than 0"),
        ("agentConfig:\n  maxTurns: true", 7, "is not a number"),
        ("agentConfig:\n  maxCostUsd: $5", 7, "'$5' is not a number"),
        ("agentConfig:\n  model: claude-x", 7, "Write anthropic/claude-x"),
        ("agentConfig:\n  model: openai/gpt-5", 7, "'openai' is not a provider"),
        ("agentConfig:\n  noProgressAbortEnabled: yes", 7, "Write true or false"),
        ("sandbox:\n  network: on", 7, "Write true or false"),
        ("sandbox:\n  env: {CI: 1}", 7, "sandbox.env must be a list"),
        ("hmacSecret: $UNSET", 6, "the variable UNSET is not set"),
        ("goal: Fix #12 now", 6, "write goal: 'Fix #12 now'"),
        ("goalTemplate: PR #{{$.n}}", 6, "write goalTemplate: 'PR #{{$.n}}'"),
        ("goalTemplate: {{$.goal}}", 6, "Put the value in quotes"),
        ("checks:\n  - echo a: b", 7, "Put the value in quotes"),
        ("dispatchCondition:\n  equals: x", 6, "dispatchCondition.payloadPath is missing"),
        ("workspaceName: nope", 6, "has no 'nope'"),
    ],
)
def test_a_mistake_skips_its_trigger_alone_with_line_cause_and_fix(load, lines, line, message):
    second = HEAD.removeprefix("triggers:\n").replace("id: a", "id: b")

    file = load(text=HEAD + textwrap.indent(lines, "    ") + "\n" + second)

    assert list(file.triggers) == ["b"]
    (problem,) = file.problems
    assert problem.message.startswith(f"{file.path}:{line}: trigger 'a' is skipped: ")
    assert message in problem.message


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("goal: Review: MR 5", ":6: .*Quote the value: goal: 'Review: MR 5'"),
        ('goal: "say "hi" now"', ":6: .*goal: 'say \"hi\" now'"),
        ("goal: @it's me", ":6: .*goal: '@it''s me'"),
        ("goal: 'unclosed\nmore: x", ":6: "),
        ("goal:tight\nmore: x", ":6: .*Put a space after the colon"),
        ("hmacSecret: dummy-one\nhmacSecret: dummy-two", ":7: this key is already set"),
        ("hmacSecret: @dummy-secret", ":6: .*hmacSecret: '...'"),
    ],
)
def test_what_yaml_cannot_read_refuses_the_file_and_shows_no_secret(load, lines, message):
    with pytest.raises(UserError, match=message) as refusal:
        load(lines)

    assert "dummy" not in str(refusal.value)


def test_two_triggers_with_one_id_refuse_the_file(load):
    with pytest.raises(UserError, match=":6: two triggers have the id 'a'"):
        load(text=HEAD + HEAD.removeprefix("triggers:\n"))


def test_a_variable_in_env_stays_as_written_and_gets_a_warning(load):
    file = load("env:\n  URL: $DATABASE_URL\n  LIBS: ${LIBS}:lib\n  PRICE: $5\n  WORD: pa$s")

    assert file.triggers["a"].env["URL"] == "$DATABASE_URL"
    assert [problem.message.partition("yml:")[2].split(",")[0] for problem in file.problems] == [
        "7: trigger 'a': env.URL is not expanded",
        "8: trigger 'a': env.LIBS is not expanded",
    ]


def test_an_unknown_key_warns_with_the_likely_spelling(load):
    file = load(
        "goalTemplte: x\nagentConfig:\n  maxturns: 3\nsandbox:\n  netwrk: true\nqueueType: x"
    )

    assert list(file.triggers) == ["a"]
    assert [problem.message.partition("yml:")[2] for problem in file.problems] == [
        "6: trigger 'a': unknown key goalTemplte is ignored. Did you mean 'goalTemplate'?",
        "8: trigger 'a': unknown key agentConfig.maxturns is ignored. Did you mean 'maxTurns'?",
        "10: trigger 'a': unknown key sandbox.netwrk is ignored. Did you mean 'network'?",
    ]


def test_a_lookup_that_fails_in_any_way_skips_the_trigger(load):
    file = load(check=lambda *_: 1 / 0)

    assert file.triggers == {}
    assert "looking up the workflow 'w' failed" in file.problems[0].message


def test_secrets_and_named_workspaces_are_resolved_and_no_secret_is_kept_with_a_run(load, tmp_path):
    (place := tmp_path / "my repo").mkdir()
    named = {"shop": {"path": str(place), "soulFile": "/soul.md"}}
    (tmp_path / "config.json").write_text(json.dumps({"workspaces": named}))

    trigger = load("workspaceName: shop\nhmacSecret: $S  # a note", S="dummy-secret").triggers["a"]

    assert (trigger.workspace_path, str(trigger.soul_file)) == (place, "/soul.md")
    assert trigger.hmac_secret.get_secret_value() == "dummy-secret"
    assert "hmac" not in trigger.run_settings.model_dump_json()


def test_the_first_place_that_has_the_file_is_used(tmp_path, monkeypatch):
    default, current, home = folders = [tmp_path / name for name in ("default", "current", "home")]
    for folder in folders:
        folder.mkdir()
    monkeypatch.chdir(current)
    settings = load_settings(
        {"WORKRAIL_HOME": str(home), "WORKRAIL_DEFAULT_WORKSPACE": str(default)}
    )

    assert search_path(settings, None)[-1].parent == home
    for folder in current, default:
        (folder / "triggers.yml").touch()
        assert search_path(settings, None)[-1].parent == folder


PAYLOAD = {
    "a": {"b": "{{n}}"},
    "n": 3.0,
    "on": True,
    "none": None,
    "labels": [{"name": "x"}],
    "ids": [1, 2],
}


@pytest.mark.parametrize(
    ("template", "goal"),
    [
        ("{{$.a.b}} {{ n }} {{$on}} {{labels.0.name}} {{ids}}", "{{n}} 3 true x 1,2"),
        ("{{a}}", '{"b": "{{n}}"}'),
        *(
            (f"Has {{{{{path}}}}}", "Fallback")
            for path in ("none", "gone", "labels[0]", "$", "ids.2")
        ),
    ],
)
def test_a_template_is_filled_once_or_falls_back_whole(load, template, goal):
    trigger = load(f"goal: Fallback\ngoalTemplate: '{template}'").triggers["a"]

    assert goal_of(trigger, PAYLOAD) == goal


def test_with_no_goal_the_payloads_is_used(load):
    trigger = load().triggers["a"]

    assert [goal_of(trigger, p) for p in ({"goal": "Mine"}, {})] == ["Mine", "Autonomous task"]


def test_a_mapping_keeps_types_and_nulls_and_leaves_out_the_rest(load):
    mapped = load("contextMapping:\n  x: $.on\n  y: none\n  z: gone").triggers["a"]

    assert context_of(mapped, PAYLOAD) == {"x": True, "y": None}
    assert context_of(load().triggers["a"], PAYLOAD) == {"payload": PAYLOAD}


@pytest.mark.parametrize(
    ("path", "equals", "expected"),
    [
        ("on", "true", True),
        ("n", "3", True),
        ("labels.0.name", "x", True),
        ("labels.0.name", "X", False),
        ("none", "'null'", False),
        ("gone", "x", False),
    ],
)
def test_a_dispatch_condition_matches_text_numbers_and_booleans(load, path, equals, expected):
    trigger = load(f"dispatchCondition:\n  payloadPath: {path}\n  equals: {equals}").triggers["a"]

    assert should_dispatch(trigger, PAYLOAD) is expected


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ("s: {command: x}", "mcpServers.s.tools is missing"),
        ("s: {command: x, tools: []}", "tools is empty"),
        ("s: {command: x, tools: '*'}", "List each tool"),
        ("s: {command: x, url: 'http://h', tools: a}", "give either command"),
        ("s: {url: 'http://h', headers: {A: 'Bearer\xa0x'}, tools: a}", "one line of ASCII"),
        ("s: {url: h/mcp, tools: a}", "url must start with http"),
        ("s: {type: sse, url: 'http://h', tools: a}", "must be one of stdio, http"),
        ("s: {command: x, env: {A: '${UNSET}'}, tools: a}", "the variable UNSET is not set"),
        ("s: {command: x, tools: [a.b, a_b]}", "two tools would be named mcp__s__a_b"),
        (f"s: {{command: x, tools: {'a' * 60}}}", "over 64 characters"),
        ("a__b: {command: x, tools: a}", "is part of its tools' names"),
    ],
)
def test_a_mistake_in_mcp_servers_skips_the_trigger(load, server, message):
    file = load(f"mcpServers:\n  {server}")

    (problem,) = file.problems
    assert (file.triggers, message in problem.message) == ({}, True), problem


def test_an_mcp_server_may_be_pasted_as_json_and_a_mistyped_key_is_named(load):
    file = load('mcpServers: {"type": {"command": "x", "arg": ["-y"], "tools": ["a"]}}')

    (problem,) = file.problems
    assert "unknown key mcpServers.type.arg is ignored. Did you mean 'args'?" in problem.message
    assert file.triggers["a"].mcp_servers["type"].command == "x"


def test_an_mcp_servers_secrets_are_its_variables_and_what_is_named_like_one(load, tmp_path):
    environ = {"DB": "postgres://u:p@h", "DOCS": str(tmp_path), "T": "from-variable"}
    lines = """mcpServers:
  a: {command: x, args: ["${DB}", "${DOCS}", --api-key=typed], env: {MODE: production}, tools: t}
  b: {url: "https://u:pass@h/?token=query&v=2", headers: {X-A: Bearer $T}, tools: t}"""
    settings = load_settings({"WORKRAIL_HOME": str(tmp_path), **environ})

    servers = load(lines, **environ).triggers["a"].mcp_servers.values()

    found = {secret for server in servers for secret in server.secrets(settings) if secret}
    assert found == {"postgres://u:p@h", "p", "typed", "pass", "query", "from-variable"}


@pytest.mark.parametrize(
    "keys",
    [
        'args: ["postgresql://app:the-password@db/shop"]',
        'args: ["--dsn=postgresql://app:the%2Dpassword@db/shop"]',
        'env: {DATABASE_URL: "${DB}"}',
        "args: [--api-key, the-password, --verbose]",
        'args: [--header, "Authorization: Bearer the-password"]',
    ],
)
def test_an_mcp_servers_secret_is_found_in_an_address_or_after_a_flag(load, tmp_path, keys):
    environ = {"DB": "postgresql://app:the-password@db/shop"}
    settings = load_settings({"WORKRAIL_HOME": str(tmp_path), **environ})

    file = load(f"mcpServers: {{a: {{command: x, tools: t, {keys}}}}}", **environ)

    assert "the-password" in file.triggers["a"].mcp_servers["a"].secrets(settings)
