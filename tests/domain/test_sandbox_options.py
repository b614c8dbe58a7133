from pathlib import Path

import pytest
from pydantic import ValidationError

from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.yaml_files import load_yaml


def parse(text):
    return SandboxOptions.model_validate(load_yaml(text))


@pytest.mark.parametrize("text", ["off", "Off", "false", '"off"'])
def test_only_an_explicit_word_turns_the_sandbox_off(text):
    assert parse(text).off


@pytest.mark.parametrize("text", ["", "on", "true", "{}", "read:"])
def test_an_empty_block_opens_nothing(text):
    assert parse(text) == SandboxOptions()


def test_a_lone_value_is_a_list_of_one_and_a_tilde_is_the_home():
    options = parse("setupRead: ~/.npmrc\nsetupEnv: NPM_TOKEN")
    assert options.setup_read == (Path.home() / ".npmrc",)
    assert options.setup_env == ("NPM_TOKEN",)


@pytest.mark.parametrize("text", ["off", "network: true\nwrite: [/srv/a]\nsetupEnv: [A, B]"])
def test_options_survive_being_stored(text):
    options = parse(text)
    assert SandboxOptions.model_validate_json(options.model_dump_json(by_alias=True)) == options


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("of", "write `off`"),
        ("0", "write `off`"),
        ("image: --privileged", "must name a container image"),
        ("image: a\n'off': true", "Keep only one"),
        ("read: [cache]", "starts with / or ~/"),
        ("read: [~nobody-at-all/x]", "does not exist"),
        ("env: [$CI]", "only a variable's name"),
        ("hosts: [https://a.example.invalid/simple]", "no URL"),
        ('hosts: ["*"]', "network: true"),
        ('hosts: ["*.invalid"]', "two parts or more"),
        ("hosts: [a.example.invalid:99999]", "write a host such as"),
        ("hosts: [a.example.invalid]\nnetwork: true", "Keep only one"),
        ("credentials: {url: https://a.example.invalid:8443, token: t}", "invalid:8443. Add it"),
        ("credentials: {url: https://me:pw@a.example.invalid, token: t}", "Write `user`"),
    ],
)
def test_a_mistake_is_told_with_its_fix(text, fix):
    with pytest.raises(ValidationError, match=fix):
        parse(text)


def test_hosts_are_read_as_people_type_them():
    options = parse("hosts: A.Example.Invalid., bücher.example.invalid:8443 *.b.invalid [0::1]:81")
    assert options.hosts == (
        "a.example.invalid",
        "xn--bcher-kva.example.invalid:8443",
        "*.b.invalid",
        "[::1]:81",
    )


def test_a_value_written_with_its_name_is_not_repeated_in_the_error():
    with pytest.raises(ValidationError) as refusal:
        parse("env: [TOKEN=dummy-value]")
    assert "dummy-value" not in str(refusal.value)
