"""Images reach the model from `Read` and from an issue, and the console shows them."""

import base64
import random
import re

import PIL.Image
import pykka
import pytest

from tests.support.console import ask
from tests.support.forge import MAINTAINER, Answer
from tests.support.github import FakeGitHub
from tests.support.images import BLUE, RED, colours_sent, decoded, encoded, picture
from tests.support.model import results, said
from tests.support.shop import Shop, hand_off
from tests.support.waiting import eventually
from workrail_actors.actors.poller import Poll, Poller
from workrail_actors.demo.model import call, error, reply, say
from workrail_actors.llm import conversation
from workrail_actors.store import transcripts, trigger_state

UUID = "0bec7adc-52c5-432f-bca7-c9a3186649b4"
UPLOAD = "66dbcd21ec5d24ed6ea225176098d52b"
FULL = {"input_tokens": 170_000}


def read(name="shot.png"):
    return call("Read", file_path=name)


def colours_in_console(site, run_id):
    found = re.findall(
        r'<img src="data:image/png;base64,([^"]+)"', ask(site, f"/runs/{run_id}").text
    )
    return [decoded(data).getpixel((0, 0)) for data in found]


@pytest.fixture
def site_with_image(site):
    (site.workspace / "shot.png").write_bytes(picture())
    site.trigger()
    return site


def test_read_shows_an_image_even_if_its_base64_holds_a_secret(site_with_image, model):
    site = site_with_image
    site.env["GIT_TOKEN"] = base64.b64encode(picture()).decode()[:12]
    (site.workspace / "cut.png").write_bytes(picture()[:60])
    site.start_here()

    run = site.finish("Look", [read(), read("cut.png")])

    assert (run.state, colours_sent(model.last("Look"))) == ("success", [RED])
    assert results(model.last("Look"))[1]["content"] == "cut.png cannot be shown: it is damaged."
    assert colours_in_console(site, run.id) == [RED]


def test_an_images_bytes_are_not_counted_as_tokens(site_with_image, model):
    site = site_with_image
    noise = PIL.Image.frombytes("RGB", (500, 500), random.Random(0).randbytes(750_000))
    (site.workspace / "shot.png").write_bytes(encoded(noise))
    site.start_here()

    run = site.finish("Look", read())

    assert site.query(transcripts.loop_state, run.id).conversation == 1
    assert len(str(model.last("Look"))) > 1_000_000
    assert conversation.estimate_tokens(model.last("Look")) < 10_000


@pytest.mark.parametrize(
    "move", [reply(read(), usage=FULL), [read(f"{'./' * n}shot.png") for n in range(101)]]
)
def test_too_many_tokens_or_images_start_a_conversation_without_them(site_with_image, model, move):
    site_with_image.start_here()

    assert site_with_image.finish("Look", move, say("It is red.")).state == "success"

    assert "PNG image, 40x30\n[An image was here.]" in said(model.requests["Look"][1])
    assert "It is red." in said(model.last("Look"))
    assert not any(map(colours_sent, model.requests["Look"]))


def run_on_issue(shop, body, *moves, prepare=lambda issue: None):
    """Label an issue, and return the run's first request and its last status comment."""
    shop.on_issues()
    shop.model.plan("It breaks", *moves, hand_off())
    shop.site.start_here()
    eventually(lambda: (s := shop.site.query(trigger_state.load, "issues")) and s.polled_at)
    issue = shop.forge.open_issue(body=body)
    prepare(issue)
    shop.forge.label(issue, "worktrain")
    for poller in pykka.ActorRegistry.get_by_class(Poller):
        poller.tell(Poll())
    run = shop.settled(eventually(shop.site.all_runs)[0].id)
    assert run.state == "success", run.detail
    return run, shop.model.requests["It breaks"][0], shop.forge.posts(issue, "status")[0].body


def has_token(forge, request):
    return forge.token in str(request.headers)


def test_a_github_screenshot_is_fetched_by_its_signed_link(hub):
    forge, link = hub.forge, f"{hub.forge.url}/user-attachments/assets/{UUID}"
    rendered = {"body_html": f'<img alt="" src="{forge.url}/signed/1-{UUID}.png?jwt=a&amp;b=c">'}
    serve = forge.serve
    forge.serve = lambda request: (
        Answer(200, rendered)
        if "full+json" in request.headers["Accept"] and re.search(r"issues/\d+$", request.path)
        else serve(request)
    )
    forge.fail("GET", "/signed/", Answer(200, picture()))

    run, first, status = run_on_issue(hub, f'<img width="40" alt="Image" src="{link}" />')

    (fetch,) = forge.called("GET", UUID)
    assert (fetch.query, has_token(forge, fetch)) == ({"jwt": "a", "b": "c"}, False)
    assert colours_sent(first) == colours_in_console(hub.site, run.id) == [RED]
    assert "could not be shown" not in status


def test_the_token_goes_only_to_the_attachment_and_never_after_a_redirect(either):
    forge = either.forge
    is_github = isinstance(forge, FakeGitHub)
    link = (
        f"{forge.url}/user-attachments/assets/{UUID}" if is_github else f"/uploads/{UPLOAD}/a.png"
    )
    path = UUID if is_github else f"/api/v4/projects/.*/uploads/{UPLOAD}/a.png"
    forge.fail("GET", path, Answer(302, None, {"Location": "/stored"}))
    forge.fail("GET", "/stored", Answer(200, picture()))
    forge.fail("GET", "/other", Answer(200, picture(BLUE)))

    _, first, _ = run_on_issue(either, f"![a]({link}) ![b]({forge.url}/other)")

    assert colours_sent(first) == [RED, BLUE]
    fetches = [forge.called("GET", pattern)[0] for pattern in (path, "/stored", "/other")]
    assert [has_token(forge, fetch) for fetch in fetches] == [True, False, False]


def test_the_agent_and_the_status_comment_name_each_image_that_is_not_shown(hub, github):
    forge, elsewhere = hub.forge, f"{github.url}/a.png"
    forge.fail("GET", UUID, Answer(302, None, {"Location": elsewhere}))
    forge.fail("GET", "/huge", Answer(200, picture() + bytes(10 << 20)))
    forge.fail("GET", "/page", Answer(200, b"<html>Sign in</html>"))
    forge.fail("GET", "/gone", Answer(404), times=9)
    links = [elsewhere, f"/user-attachments/assets/{UUID}", "/huge", "/page"]
    links += [f"/gone{n}" for n in range(8)]
    body = " ".join(f"![]({link})" for link in links) + "\n\n<!-- ![](/hidden) -->"

    _, first, status = run_on_issue(hub, body)

    for reason in (
        "a.png: it is on 127.0.0.1, which is not the forge's own",
        f"{UUID}: it redirects to 127.0.0.1, which is not the forge's own",
        "/huge: the answer is over",
        "/page: it is not a PNG",
        "/gone0: the forge answered 404",
        "2 more: only the first 10",
    ):
        assert reason in said(first)
        assert reason in status
    assert (github.calls, forge.called("GET", "hidden"), colours_sent(first)) == ([], [], [])


def test_after_compaction_a_screenshot_is_a_file_to_read(hub):
    hub.forge.fail("GET", "/shot", Answer(200, picture()), times=2)

    def read_saved(request):
        return read(re.search(r"is saved as (\S+)", said(request))[1])

    full = reply(call("Glob", pattern="*"), usage=FULL)
    run_on_issue(hub, "![](/shot)", full, say("Summary."), read_saved)

    assert [*map(colours_sent, hub.model.requests["It breaks"])] == [[RED], [], [], [RED]]


@pytest.mark.parametrize("code", [400, 500])
def test_a_model_that_takes_no_images_works_on_without_them(hub, code):
    hub.forge.fail("GET", "/shot", Answer(200, picture()))
    refusal = error(code, "api_error", "image input is not supported")

    _, _, status = run_on_issue(hub, "![](/shot)", refusal)

    assert not colours_sent(hub.model.last("It breaks"))
    assert "An image is left out here" in said(hub.model.last("It breaks"))
    assert "refused them" in status


def test_a_private_giteas_attachments_are_shown_whether_linked_or_not(site, gitea):
    def attach(issue):
        url = f"{gitea.url}/api/v1/repos/{gitea.name}/issues/{issue.number}/assets"
        headers = {"Authorization": f"token {gitea.server.tokens[MAINTAINER]}"}
        files = {"loose.png": picture(BLUE), "linked.png": picture(), "log.txt": b"text"}
        ids = [
            site.http.post(url, headers=headers, files={"attachment": file}).json()["uuid"]
            for file in files.items()
        ]
        assert not site.http.get(f"{gitea.url}/attachments/{ids[0]}").ok
        gitea.edit(issue, body=f"![linked.png](/attachments/{ids[1]})")

    _, first, status = run_on_issue(Shop(site, gitea), "Soon.", prepare=attach)

    assert colours_sent(first) == [RED, BLUE]
    assert "could not be shown" not in status
