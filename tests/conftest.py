import signal

import pytest
from hypothesis import settings

from tests.support.containers import WHOLE_SUITE
from tests.support.disk import run_where_it_may_mount
from tests.support.gitea import Gitea
from tests.support.gitea_server import running_gitea
from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab
from tests.support.model import Model
from tests.support.sandboxes import BACKENDS, use_backend
from tests.support.shop import Shop
from tests.support.site import Site
from tests.support.tending import Tending
from tests.support.writable_forges import WritableGitHub, WritableGitLab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A background job inherits SIGINT ignored, and would pass that on to the processes under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def model():
    with Model() as model:
        yield model
    assert model.refused == [], "the real API would have refused a request"


@pytest.fixture
def site(tmp_path, model):
    site = Site(tmp_path.resolve(), model)
    with site.cleanup:
        yield site


FORGES = {"github": FakeGitHub, "gitlab": FakeGitLab}


@pytest.fixture
def github():
    with FakeGitHub() as forge:
        yield forge


@pytest.fixture(scope="session")
def gitea_server():
    with running_gitea() as server:
        yield server


@pytest.fixture
def gitea(gitea_server, site):
    """A new repository on the real Gitea. The site's workspace is a clone of it."""
    return site.cleanup.enter_context(Gitea(gitea_server, site.root, site.workspace))


@pytest.fixture(params=FORGES)
def forge(request):
    """A test for one forge alone says so with `parametrize("forge", [NAME], indirect=True)`."""
    with FORGES[request.param]() as forge:
        yield forge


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


@pytest.fixture(params=["hub", "lab", "gitea"])
def tending(request, site):
    """A shop that watches its pull requests, on the two stand-ins and on the real Gitea."""
    found = request.getfixturevalue(request.param)
    return Tending(site, found if request.param == "gitea" else found.forge)


@pytest.fixture
def on_github(hub, site):
    return Tending(site, hub.forge)


@pytest.fixture
def shop(site):
    """With a remote, and no forge."""
    return Shop(site)


@pytest.fixture(params=BACKENDS)
def each_backend(request, site):
    """Run the test's daemon under each sandbox in turn."""
    use_backend(site, request.param)


def pytest_pyfunc_call(pyfuncitem):
    return run_where_it_may_mount(pyfuncitem) if pyfuncitem.get_closest_marker("mounts") else None


def pytest_collection_modifyitems(config, items):
    """With TEST_IN_IMAGE, run only the tests that take a backend, which is then the image."""
    if WHOLE_SUITE:
        chosen = [item for item in items if _takes_backend(item)]
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen


def _takes_backend(item):
    values = item.callspec.params if hasattr(item, "callspec") else {}
    return any(isinstance(value, str) and value in BACKENDS for value in values.values())
