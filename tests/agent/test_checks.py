from tests.support.model import advance, bash
from workrail_actors.store import progress


def test_a_check_of_several_lines_fails_if_any_line_does(site):
    site.trigger(workflowId=site.workflow("one-step", "Do."), checks="test -e made\ntrue")
    site.start_here()

    run = site.finish("Make", advance(), bash("touch made"), advance())

    assert [check.passed for check in site.query(progress.checks, run.id)] == [False, True]
