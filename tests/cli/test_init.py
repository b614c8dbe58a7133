import json

import pytest

from tests.support.commands import as_json, worktrain
from tests.support.model import advance, bash
from tests.support.repository import git
from tests.support.site import API_KEY
from workrail_actors.cli.worktrain.init_recipes import recipe_for
from workrail_actors.service.config import load_config
from workrail_actors.yaml_files import load_yaml

TOKENS = {"GITHUB_TOKEN": "dummy-forge-token", "GITLAB_TOKEN": "dummy-forge-token"}
NPM = {"package.json": '{"scripts": {"test": "jest"}}', "package-lock.json": "{}"}
PNPM_STEP = "- uses: pnpm/action-setup@v6 # pinned\n  with:\n    version: 11.3.0\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def repository(site, name="shop", origin=None, files=NPM):
    folder = write(site.root / name, files)
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    if origin:
        git(folder, "remote", "add", "origin", origin)
    return folder


def loaded(site):
    config = load_config(site.triggers_file, site.env | TOKENS)
    assert config.warnings == []
    return config.triggers


def test_what_init_writes_takes_a_webhook_to_a_checked_commit(site, model):
    folder = repository(site, files={"scripts/test": "#!/bin/sh\ntest -e made\n"})
    (folder / "scripts/test").chmod(0o755)
    git(folder, "commit", "-am", "Make it a program")

    worktrain(site, "init", "--yes", cwd=folder / "scripts")
    assert as_json(site, "doctor")["ok"]
    text = site.triggers_file.read_text()
    site.triggers_file.write_text(text.replace("wr.coding-task", "two-steps"))
    site.start_here()
    run = site.finish("Make it", bash("echo hi > made"), advance(), trigger_id="shop")

    report = as_json(site, "status", run.id)
    assert run.state == "success"
    assert [(check["command"], check["exitCode"]) for check in report["checks"]] == [
        ("scripts/test", 0)
    ]
    assert git(folder, "show", f"{report['checkout']['branch']}:made") == "hi"
    assert not (folder / "made").exists()


@pytest.mark.parametrize(
    ("origin", "providers", "address"),
    [
        (
            "git@github.com:acme/shop.git",
            ["github_issues_poll", "github_prs_poll"],
            {"repo": "acme/shop", "base_url": "https://api.github.com"},
        ),
        (
            "https://me:dummy-password@gitlab.corp.test/a/b/shop",
            ["gitlab_issues_poll", "gitlab_poll"],
            {"project_id": "a/b/shop", "base_url": "https://gitlab.corp.test"},
        ),
    ],
)
def test_the_remote_gives_forge_triggers_and_no_secret_is_written(site, origin, providers, address):
    folder = repository(site, "My #1 shop: ü", origin)
    site.env["PATH"] += f":{programs(site.root, 'npm')}"

    worktrain(site, "init", cwd=folder, **TOKENS)

    # Without the token every one of them is skipped, and is there all the same.
    assert "has it already" in worktrain(site, "init", cwd=folder).stdout
    hook, fix, review = loaded(site).values()
    assert hook.delivery.token.get_secret_value() == "dummy-forge-token"
    assert (hook.id, hook.workspace_path) == ("my-1-shop", folder)
    assert (fix.setup, fix.checks, fix.auto_open_pr) == (("npm ci",), ("npm test",), True)
    assert [fix.provider, review.provider] == providers
    assert review.checks == ("npm test",)
    assert review.source.model_dump(include={*address}, by_alias=False) == address
    files = [site.triggers_file, site.state / ".env", site.state / "daemon-soul.md"]
    assert not any("dummy" in file.read_text() or API_KEY in file.read_text() for file in files)
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_it_asks_only_for_what_it_cannot_find(site):
    folder = repository(site, origin="git@code.corp.test:acme/shop.git", files={"README": ""})

    worktrain(site, "init", cwd=folder, status=1, typed="")
    assert not site.triggers_file.exists()
    worktrain(site, "init", cwd=folder, typed="make check # all: yes\n\ngitlab\n")

    fix = loaded(site)["shop-fix"]
    assert (fix.checks, fix.setup) == (("make check # all: yes",), ())
    assert fix.source.base_url == "https://code.corp.test"


def test_with_yes_it_asks_nothing_and_says_what_is_left_to_do(site):
    folder = repository(site, origin="https://github.com/acme/shop", files={"README": ""})

    output = worktrain(site, "init", "-y", cwd=folder, ANTHROPIC_API_KEY="").stdout

    assert "Put your test command under `checks`" in output
    assert "Put ANTHROPIC_API_KEY and GITHUB_TOKEN in ~/.workrail/.env" in output


def test_with_a_forge_it_says_how_to_get_a_pull_request(site):
    folder = repository(site, origin="https://gitlab.com/acme/shop")

    output = worktrain(site, "init", "-y", cwd=folder, **TOKENS).stdout
    local = worktrain(site, "init", "-y", cwd=repository(site, "notes")).stdout

    assert "For a merge request, once the daemon runs\n  Create the label `worktrain`" in output
    assert "worktrain trigger why shop-fix NUMBER" in output
    assert "uncomment" not in output + local
    assert "label" not in local


def test_without_the_token_it_names_the_line_that_lets_the_webhook_fetch(site):
    folder = repository(site, origin="https://github.com/acme/shop")

    output = worktrain(site, "init", "-y", cwd=folder).stdout

    assert "uncomment the `delivery` line of the trigger shop" in output
    text = site.triggers_file.read_text()
    site.triggers_file.write_text(text.replace("# delivery:", "delivery:"))
    assert loaded(site)["shop"].delivery.token.get_secret_value() == "dummy-forge-token"


def test_a_package_json_that_is_not_json_is_named_as_the_cause(site):
    folder = repository(site, files={"package.json": '{"scripts":\n  {"test": "jest",}}'})

    result = worktrain(site, "init", "-y", cwd=folder)

    assert f"warning: {folder}/package.json:2:" in result.stderr
    assert "not valid JSON" in result.stderr
    assert "none found" in result.stdout


def test_the_next_commands_name_a_file_that_they_would_not_find(site):
    folder, aside = repository(site), site.root / "my triggers.yml"

    named = worktrain(site, "init", "-y", "--config", str(aside), cwd=folder).stdout
    usual = worktrain(site, "init", "-y", cwd=folder).stdout

    commands = "doctor", "doctor --checks", "daemon"
    assert "".join(f"  worktrain {command} --config '{aside}'\n" for command in commands) in named
    assert "--config" not in usual


OLD = "id: shop, provider: generic, workflowId: two-steps, workspacePath: /tmp"


@pytest.mark.parametrize(
    "old",
    [
        f"# Mine\ntriggers:\n- {{{OLD}}}   # as it was",
        f"\ufefftriggers:\r\n    - {{{OLD}}}\r\n",
        f"x-a: &a 1\ntriggers:\n  - {{{OLD}}}\n# About b\nx-b: *a\n",
        "triggers:\n",
        "# Nothing yet\n",
        "",
    ],
)
def test_a_repository_is_added_to_the_file_in_use_whose_lines_all_stay(site, old):
    site.triggers_file.write_bytes(old.encode())
    (site.state / "daemon-soul.md").write_text("Mine")
    folder = repository(site)

    worktrain(site, "init", "-y", cwd=folder)
    new = site.triggers_file.read_bytes().decode()
    again = worktrain(site, "init", "-y", cwd=folder).stdout

    assert [*loaded(site)] == (["shop", "shop-2"] if OLD in old else ["shop"])
    remaining = iter(new.splitlines())
    assert all(line in remaining for line in old.splitlines())
    assert new.count("\r\n") in (0, new.count("\n"))
    assert "has it already" in again
    assert site.triggers_file.read_bytes().decode() == new
    assert (site.state / "daemon-soul.md").read_text() == "Mine"


def test_an_empty_list_is_filled_through_a_link(site):
    real = write(site.root, {"dotfiles/t.yml": "triggers: []  # none\n"}) / "dotfiles/t.yml"
    site.triggers_file.symlink_to(real)

    worktrain(site, "init", "-y", cwd=repository(site))

    assert load_yaml(real.read_text())["triggers"][0]["id"] == "shop"


def test_a_file_that_cannot_be_added_to_is_left_alone_and_the_lines_are_printed(site):
    site.trigger()
    before = site.triggers_file.read_text()

    result = worktrain(site, "init", "-y", cwd=repository(site), status=1)

    assert "- id: shop\n" in result.stderr
    assert site.triggers_file.read_text() == before


def test_outside_a_repository_init_says_so(site):
    assert "in a git repository" in worktrain(site, "init", "-y", status=1).stderr


@pytest.mark.parametrize(
    ("files", "check"),
    [
        (NPM | {"pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": "\ufeff" + NPM["package.json"]}, "npm test"),
        ({"package.json": json.dumps({"scripts": {"test": "echo no test specified"}})}, ""),
        ({"package.json": "[1", "go.mod": ""}, "go test ./..."),
        ({"tests/unit/test_a.py": ""}, ".venv/bin/python -m pytest"),
        ({"Makefile": "all:\r\ntest: all\r\n"}, "make test"),
        ({"Makefile": "test := 1\n"}, ""),
        ({"meson.build": ""}, "meson test -C ~/build --print-errorlogs"),
    ],
)
def test_the_test_command_is_read_from_the_projects_files(tmp_path, files, check):
    path = programs(tmp_path, "pnpm", "npm", "go", "python3", "make", "meson", "ninja")

    assert recipe_for(write(tmp_path / "shop", files), path, print).check == check


def programs(folder, *names):
    """A PATH with only these programs."""
    for program in write(folder / "bin", dict.fromkeys(names, "#!/bin/sh\n")).glob("*"):
        program.chmod(0o755)
    return str(folder / "bin")


def managed_by(tool):
    return {"package.json": json.dumps({"scripts": {"test": "jest"}, "packageManager": tool})}


@pytest.mark.parametrize(
    ("files", "installed"),
    [
        ({"uv.lock": ""}, "pip install -q uv "),
        ({"meson.build": ""}, "pip install -q meson ninja "),
        (NPM | {"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, " pnpm@8"),
        (NPM | {"pnpm-lock.yaml": "", ".github/workflows/ci.yml": PNPM_STEP}, " pnpm@11.3.0"),
        (managed_by("pnpm@10.14.0-0+sha512.2c") | {"pnpm-lock.yaml": ""}, " pnpm@10.14.0-0"),
        (managed_by("yarn@4.1.0; id") | {"yarn.lock": ""}, " @yarnpkg/cli-dist@4.1.0"),
    ],
)
def test_setup_installs_a_tool_that_only_the_checkout_has(tmp_path, files, installed):
    root = write(tmp_path / "shop", files)
    path = f"{programs(root, 'uv', 'pnpm')}:{programs(tmp_path, 'npm', 'python3')}"

    recipe = recipe_for(root, path, print)

    assert installed in recipe.setup[0]
    assert "; id" not in recipe.setup[0]
    assert all("PATH=~/tools/bin:" in command for command in (*recipe.setup[1:], recipe.check))


def test_a_tool_that_cannot_be_installed_is_named_and_the_next_guess_is_used(tmp_path):
    root, warnings = write(tmp_path / "shop", {"go.mod": "", "test.sh": ""}), []
    (root / "test.sh").chmod(0o755)

    assert recipe_for(root, programs(tmp_path), warnings.append).check == "./test.sh"
    assert warnings == ["go is not on the PATH, so `go test ./...` is left out of the checks."]


@pytest.mark.parametrize(
    "table", ["[dependency-groups]\ntest", "[tool.tox.env_run_base]\ndeps"], ids=["group", "tox"]
)
def test_what_only_the_tests_require_is_installed_and_a_service_is_named(tmp_path, table):
    files = {
        "pyproject.toml": f'{table} = ["pytest", "pytz >= 1", "--pre", {{include-group = "a"}}]',
        ".github/workflows/ci.yml": "jobs:\n  test:\n    services:\n      postgres:\n",
    }
    warnings = []

    root = write(tmp_path / "shop", files)
    recipe = recipe_for(root, programs(tmp_path, "python3"), warnings.append)

    assert recipe.setup[1] == ".venv/bin/pip install -q pytest 'pytz >= 1'"
    assert "CI starts postgres" in warnings[0]
