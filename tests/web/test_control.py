def get(site, path):
    headers = {"Authorization": f"Bearer {site.settings.token_file.read_text()}"}
    return site.http.get(site.console_url + path, headers=headers)


def test_the_tree_lists_every_actor_in_starting_order(site):
    site.trigger()
    site.start_here()

    children = get(site, "/api/v2/tree").json()["data"]

    assert [child["name"] for child in children][:3] == ["logger", "store", "router"]
    assert children[0].keys() == {"name", "state", "restarts", "lastFailure"}
    assert site.http.get(f"{site.console_url}/api/v2/tree").status_code == 401
