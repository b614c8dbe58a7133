import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tests.support.catalogs import catalog_in, flow, own, put, serving
from workrail_actors.workflows.catalog import UnknownWorkflow
from workrail_actors.workflows.sources.registry import MAX_REPLY_BYTES


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(pages={}, asked=[], misbehave=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            if state.misbehave:
                with suppress(OSError):
                    state.misbehave(self.wfile)
            elif self.headers["Authorization"] != "Bearer dummy-key":
                self.send_error(401)
            elif self.path in state.pages:
                self.wfile.write(OK + json.dumps(state.pages[self.path]).encode())
            else:
                self.send_error(404)

    with serving(Handler) as url:
        environ = {"WORKFLOW_REGISTRY_URL": f"{url}/", "WORKFLOW_REGISTRY_API_KEY": "dummy-key"}
        state.catalog = lambda **more: catalog_in(tmp_path, **environ | more)
        yield state


OK = b"HTTP/1.0 200 OK\r\n\r\n"


def drip(stream):
    stream.write(OK)
    while True:
        stream.write(b" ")
        time.sleep(0.01)


@pytest.mark.parametrize("key", ["workflows", "data"])
def test_the_list_gives_its_valid_items_and_reports_the_rest(tmp_path, registry, key):
    registry.pages["/workflows"] = {key: [flow(), flow("broken", steps=[]), "junk"]}

    listing = registry.catalog().listing(tmp_path)

    assert own(listing) == {"team.flow": "A flow"}
    assert [rejected.workflow_id for rejected in listing.rejected] == [None, "broken"]


def test_each_load_gets_what_the_registry_has_now(tmp_path, registry):
    put(tmp_path / "home/workflows/flow.json", flow(name="Mine"))
    catalog = registry.catalog()
    assert catalog.load("team.flow", tmp_path).name == "Mine"

    for name in ("First", "Second"):
        registry.pages["/workflows/team.flow"] = flow(name=name)
        assert catalog.load("team.flow", tmp_path).name == name


def test_a_registry_that_goes_down_is_asked_once_and_its_last_answer_used(tmp_path, registry):
    registry.pages["/workflows/team.flow"] = flow()
    catalog = registry.catalog()
    catalog.load("team.flow", tmp_path)
    registry.misbehave = lambda stream: stream.write(b"HTTP/1.0 503 Down\r\n\r\n")

    assert [catalog.load("team.flow", tmp_path).name for _ in range(3)] == ["A flow"] * 3
    assert len(registry.asked) == 2
    assert "status 503" in catalog.listing(tmp_path).troubles[0]


@pytest.mark.parametrize(
    ("misbehave", "environ", "reason"),
    [
        (None, {"WORKFLOW_REGISTRY_API_KEY": "wrong"}, "refused the key"),
        (lambda stream: None, {}, "no answer"),
        (lambda stream: stream.write(OK + b"<html>"), {}, "not JSON"),
        (lambda stream: stream.write(OK + b" " * (MAX_REPLY_BYTES + 1)), {}, "sent more than"),
        (drip, {"WORKFLOW_REGISTRY_TIMEOUT": 200}, "no answer"),
    ],
)
def test_a_failing_registry_is_named_and_hides_nothing(
    tmp_path, registry, misbehave, environ, reason
):
    registry.misbehave = misbehave
    catalog = registry.catalog(**environ)

    assert catalog.load("wr.coding-task", tmp_path).name == "Coding task"
    with pytest.raises(UnknownWorkflow, match=reason):
        catalog.load("team.flow", tmp_path)


def test_a_redirect_is_followed(tmp_path, registry):
    def redirect_once(stream):
        registry.misbehave = None
        stream.write(b"HTTP/1.0 302 Found\r\nLocation: /moved\r\n\r\n")

    registry.misbehave, registry.pages["/moved"] = redirect_once, flow()

    assert registry.catalog().load("team.flow", tmp_path).name == "A flow"


def test_an_id_cannot_change_the_requests_path(tmp_path, registry):
    with pytest.raises(UnknownWorkflow):
        registry.catalog().load("../admin", tmp_path)

    assert registry.asked == ["/workflows"]
