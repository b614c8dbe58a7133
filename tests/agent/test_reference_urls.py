import re
from pathlib import Path

from tests.support.forge import Answer
from tests.support.model import results, said
from workrail_actors.agent.reference_urls import MAX_REFERENCE_BYTES, fetch_references
from workrail_actors.cancel import Cancel
from workrail_actors.demo.model import call
from workrail_actors.settings import Settings


def test_each_reference_becomes_a_file_with_its_text_or_the_reason_why_not(github):
    answers = {
        "style.md": Answer(200, "Tabs, café.".encode()),
        "moved": Answer(301, None, {"Location": "/style.md"}),
        "away": Answer(302, None, {"Location": github.url.replace("127.0.0.1", "localhost")}),
        "missing": Answer(404),
        "huge": Answer(200, b"x" * (MAX_REFERENCE_BYTES + 1)),
        "image": Answer(200, b"\x89PNG\0"),
    }
    for name, answer in answers.items():
        github.fail("GET", name, answer, times=9)

    urls = [f"{github.url}/{name}" for name in answers]
    files = fetch_references(urls, Settings(Path("unused")), Cancel())

    assert list(files)[:2] == ["reference-1-style.md", "reference-2-moved"]
    found = ["Tabs, café.", "Tabs, café.", "redirects to localhost", "404", "is over", "not text"]
    assert all(words in text for words, text in zip(found, files.values(), strict=True))


def test_the_agent_can_read_a_reference_from_the_file_that_its_prompt_names(github, site, model):
    github.fail("GET", "style.md", Answer(200, b"Use tabs."))
    site.trigger(referenceUrls=f"{github.url}/style.md")
    site.start_here()

    def read(request):
        return call("Read", filePath=re.search(r"/\S+reference-1-style.md", said(request))[0])

    assert site.finish("Read it", read).state == "success"
    assert "Use tabs." in results(model.last("Read it"))[0]["content"]


def test_a_references_password_and_query_reach_only_its_server(github, site, model):
    github.fail("GET", "style.md", Answer(200, b"Use tabs."), times=2)
    address = f"{github.url.replace('//', '//maria:hunter2@')}/style.md"
    site.trigger(referenceUrls=[f"{address}?key=sesame1", f"{address}?key=sesame2"])
    site.start_here()

    assert site.finish("Read it").state == "success"

    fetches = github.called("GET", "style.md")
    assert {fetch.query["key"] for fetch in fetches} == {"sesame1", "sesame2"}
    assert {fetch.headers["Authorization"] for fetch in fetches} == {"Basic bWFyaWE6aHVudGVyMg=="}
    assert f"- {github.url}/style.md" in str(model.last("Read it"))
    kept = str(model.last("Read it")) + site.query(lambda db: "".join(db.iterdump()))
    assert not re.search("hunter2|sesame", kept)
