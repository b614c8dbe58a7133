import pytest

from tests.support.watching import Watching


@pytest.fixture
def daemon(forge, site):
    return Watching(site, forge)
