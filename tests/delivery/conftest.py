import pytest

from tests.support.shop import Shop
from tests.support.writable_forges import WritableGitHub, WritableGitLab


@pytest.fixture(params=[WritableGitHub, WritableGitLab], ids=["github", "gitlab"])
def either(request, site):
    """A shop on each forge in turn."""
    return Shop(site, site.cleanup.enter_context(request.param()))


@pytest.fixture
def hub(site):
    return Shop(site, site.cleanup.enter_context(WritableGitHub()))


@pytest.fixture
def lab(site):
    return Shop(site, site.cleanup.enter_context(WritableGitLab()))


@pytest.fixture
def shop(site):
    """With a remote, and no forge."""
    return Shop(site)
