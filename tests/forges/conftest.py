import pytest

from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab


@pytest.fixture
def github():
    with FakeGitHub() as forge:
        yield forge


@pytest.fixture(params=[FakeGitHub, FakeGitLab], ids=["github", "gitlab"])
def forge(request):
    with request.param() as forge:
        yield forge
