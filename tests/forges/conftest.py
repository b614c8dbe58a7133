import pytest

from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab
from tests.support.watching import Watching

FORGES = {"github": FakeGitHub, "gitlab": FakeGitLab}


@pytest.fixture
def github():
    with FakeGitHub() as forge:
        yield forge


@pytest.fixture(params=FORGES)
def forge(request):
    """A test for one forge alone says so with `parametrize("forge", [NAME], indirect=True)`."""
    with FORGES[request.param]() as forge:
        yield forge


@pytest.fixture
def daemon(forge, site):
    return Watching(site, forge)
