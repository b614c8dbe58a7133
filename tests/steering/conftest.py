import pytest

from tests.support.team import Team
from tests.support.writable_forges import WritableGitHub, WritableGitLab

_STAND_INS = {"github": WritableGitHub, "gitlab": WritableGitLab}


@pytest.fixture(params=_STAND_INS)
def team(request, site):
    """On each stand-in in turn. A test that names `gitea` in `on(...)` gets the real server."""
    if request.param == "gitea":
        return Team(site, request.getfixturevalue("gitea"))
    return Team(site, site.cleanup.enter_context(_STAND_INS[request.param]()))
