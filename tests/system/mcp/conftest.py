import pytest

from tests.support.editors import Desk


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path.resolve())
    with desk.cleanup:
        yield desk
