"""The Containerfile, the Compose file and the manifests agree with each other and with the code.

Building the image needs a registry, so CI's `image` job does that.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import click
import pytest
from ruamel.yaml import YAML

from tests.support.waiting import tool
from workrail_actors.cli.worktrain import main as worktrain
from workrail_actors.cluster.settings import KEY, ClusterSettings
from workrail_actors.settings import load_settings

ROOT = Path(__file__).parents[2]
LAST_STAGE = (ROOT / "Containerfile").read_text().rpartition("\nFROM ")[2]
IMAGE = dict(re.findall(r"^([A-Z]+) (.*)", LAST_STAGE, re.MULTILINE))
SHARED_KEY = "k" * 32


def assert_worktrain_takes(arguments):
    name, *options = arguments
    worktrain.get_command(click.Context(worktrain), name).make_context(name, options)


def compose_config(**env):
    file = ROOT / "conf/containers/compose.yml"
    command = [tool("docker-compose"), "--file", file, "config", "--format", "json"]
    return subprocess.run(
        command, env={"PATH": os.environ["PATH"]} | env, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    done = compose_config(ANTHROPIC_API_KEY="model-key", **{KEY: SHARED_KEY})
    assert (done.returncode, done.stderr) == (0, "")
    found = json.loads(done.stdout)["services"]
    return {name: service for name, service in found.items() if service["image"] == "worktrain"}


def test_the_image_is_not_root_and_runs_commands_that_exist():
    program, *health = json.loads(IMAGE["HEALTHCHECK"].partition(" CMD ")[2])

    assert all(map(int, IMAGE["USER"].split(":")))
    assert program == json.loads(IMAGE["ENTRYPOINT"])[-1] == "worktrain"
    assert_worktrain_takes(health)
    assert_worktrain_takes(json.loads(IMAGE["CMD"]))


def test_compose_has_no_default_key():
    done = compose_config()

    assert (bool(done.returncode), "openssl rand" in done.stderr) == (True, True)


def test_compose_gives_each_role_its_settings_and_a_folder_of_its_own(services):
    assert list(services) == ["daemon", "worker-1", "worker-2"]
    for name, service in services.items():
        env = {key: value for key, value in service["environment"].items() if value}
        assert ClusterSettings.load(load_settings(env)).key == SHARED_KEY
        assert ("model-key" in env.values()) == (name == "daemon")
        assert [(v["source"], v["target"]) for v in service["volumes"]] == [
            (name, IMAGE["WORKDIR"])
        ]
        assert_worktrain_takes(service["command"] or json.loads(IMAGE["CMD"]))
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}


def test_compose_opens_only_what_sandlock_needs(services):
    for service in services.values():
        assert (service["cap_drop"], service["cap_add"]) == (["ALL"], ["SYS_PTRACE"])
        assert service["security_opt"] == ["no-new-privileges:true"]
        assert not service.get("privileged")


def test_the_pod_fits_the_image_and_opens_only_what_sandlock_needs():
    deployment = YAML(typ="safe").load(ROOT / "conf/containers/kubernetes.yml")
    pod = deployment["spec"]["template"]["spec"]
    (worker,) = pod["containers"]

    assert IMAGE["USER"] == "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
    assert {mount["mountPath"] for mount in worker["volumeMounts"]} == {IMAGE["WORKDIR"], "/tmp"}
    assert "command" not in worker  # it would replace the entry point, which drops capabilities
    assert_worktrain_takes(worker["args"])
    for probe in "startupProbe", "livenessProbe", "readinessProbe":
        assert_worktrain_takes(worker[probe]["exec"]["command"][1:])
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert worker["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE"]},
    }
