import pytest

from tests.support.model import advance, bash
from workrail_actors.store import progress


@pytest.mark.parametrize(
    "check",
    [
        "test -e made\ntrue",
        "test -e made 2>&1 | tee log",
        'test "$CI" = true && test -e made && true\nseq 200000 | grep -q 1',
    ],
)
def test_a_check_of_several_lines_fails_if_any_line_does(site, check):
    site.trigger(workflowId=site.workflow("one-step", "Do."), checks=check)
    site.start_here()

    run = site.finish("Make", advance(), bash("touch made"), advance())

    assert [check.passed for check in site.query(progress.checks, run.id)] == [False, True]
