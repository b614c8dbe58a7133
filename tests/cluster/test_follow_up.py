"""Rounds on workers."""

from tests.support.model import advance, bash


def test_a_merge_that_the_agent_makes_on_a_worker_keeps_both_parents(on_github, cluster):
    cluster.add_worker()
    on_github.start(runsOn="any", checks="grep -q new app.py")
    repo, pull = on_github.repo, on_github.open_pull()
    head, main = repo.tip(pull.branch), repo.push("main", {"other.py": "theirs\n"})

    on_github.forge.comment(pull, "@worktrain bring it up to date")
    run = on_github.follow_up(bash("git merge main && echo ours > other.py"), advance())

    assert run.state == "success", run.detail
    assert [repo.tip(f"{pull.branch}^{n}") for n in (1, 2)] == [head, main]
