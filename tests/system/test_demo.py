def test_the_demo_fixes_its_bug_with_no_key_and_touches_nothing_of_the_users(site):
    before = sorted(site.home.rglob("*"))

    done = site.cli("demo", env=site.env | {"ANTHROPIC_API_KEY": "", "ANTHROPIC_BASE_URL": ""})

    assert done.returncode == 0, done.stdout + done.stderr
    for text in (
        "model is scripted",
        "sent back",
        "+    share, left_over",
        "\nOK\n",
        "demo --live",
    ):
        assert text in done.stdout
    assert sorted(site.home.rglob("*")) == before
