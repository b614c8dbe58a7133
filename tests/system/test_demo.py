from workrail_actors.demo.script import script


def test_the_demo_goes_from_issue_to_pull_request_with_no_key_and_touches_nothing_of_the_users(
    site,
):
    before = sorted(site.home.rglob("*"))

    done = site.cli("demo", env=site.env | {"ANTHROPIC_API_KEY": "", "ANTHROPIC_BASE_URL": ""})

    assert done.returncode == 0, done.stdout + done.stderr
    rest = done.stdout
    for text in (
        "model is scripted, and GitHub is a stand-in",
        "labels issue #1",
        "sent back",
        "is done: pull request #2",
        "Share out the cents",
        "Closes #1",
        "+    share, left_over",
        "\nOK\n",
        "requests changes",
        "+    if people < 1:",
        "It now raises a ValueError.",
        "WorkTrain · pushed",
        "demo --live",
    ):
        assert text in rest, done.stdout
        rest = rest.partition(text)[2]
    assert sorted(site.home.rglob("*")) == before


def test_the_live_demo_calls_the_users_own_model(site, model):
    model.otherwise = script

    done = site.cli("demo", "--live")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "The model is real" in done.stdout
    assert sum(map(len, model.requests.values())) == 11 + 5
