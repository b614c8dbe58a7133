import pytest

from tests.support.cluster import Cluster, Temporal


@pytest.fixture(scope="package")
def temporal(tmp_path_factory):
    with Temporal(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
def cluster(site, temporal):
    return Cluster(site, temporal)
