from workrail_actors.mcp.bridge.connection import (
    STABLE_AFTER_S,
    Attached,
    Closed,
    Connecting,
    Lost,
    Reconnecting,
    Spawned,
    Stopped,
    delay_s,
    next_state,
)
from workrail_actors.mcp.bridge.messages import parse_request


def test_the_budget_comes_back_only_after_a_primary_has_stayed_up():
    state = next_state(next_state(Connecting(), Spawned()), Attached(None, at=0))
    budgets = []
    for now in 1, 2, 3:
        state = next_state(state, Lost(now))
        budgets.append(state.respawns)
        state = next_state(next_state(state, Spawned()), Attached(None, now))

    assert budgets == [3, 2, 1]
    assert next_state(state, Lost(4)).respawns == 0
    assert next_state(state, Lost(3 + STABLE_AFTER_S)).respawns == 3


def test_connection_attempts_back_off_to_32_seconds_and_to_5_once_the_budget_is_spent():
    def delays(respawns):
        return [delay_s(Reconnecting(0, n, respawns), 0) for n in (*range(1, 10), 10**6)]

    assert delays(3) == [0.25, 0.5, 1, 2, 4, 8, 16, 32, 32, 32]
    assert delays(0) == [0.25, 0.5, 1, 2, 4, 5, 5, 5, 5, 5]
    assert 0 < delay_s(Reconnecting(0, 0, 3), 0) < delay_s(Reconnecting(0, 0, 3), 1) <= 0.25


def test_nothing_reopens_a_closed_bridge():
    assert next_state(next_state(Connecting(), Stopped()), Attached(None, 0)) == Closed()


def test_a_clients_text_cannot_add_a_header():
    meta = b'"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}'
    line = b'{"id": 1, "method": "tools/call", "params": {"name": "a\\r\\nX: y", %b}}' % meta

    assert parse_request(line).headers["Mcp-Name"] == "=?base64?YQ0KWDogeQ==?="
