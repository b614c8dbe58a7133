import pytest

from tests.support.cluster import Cluster, Temporal


@pytest.fixture(scope="package")
def temporal(tmp_path_factory):
    with Temporal(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
def cluster(site, temporal):
    return Cluster(site, temporal)


@pytest.fixture
def own_cluster(site):
    """With a Temporal that the test may kill."""
    (folder := site.root / "temporal").mkdir()
    return Cluster(site, site.cleanup.enter_context(Temporal(folder)))
