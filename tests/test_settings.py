import pytest

from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load(config="", dotenv="", **environ):
        (tmp_path / "config.json").write_bytes(config.encode())
        (tmp_path / ".env").write_bytes(dotenv.encode())
        return load_settings({"WORKRAIL_HOME": str(tmp_path), **environ})

    return load


def test_the_environment_beats_dotenv_which_beats_config(load):
    settings = load('{"A": "config", "B": "config", "C": "config"}', "A=file\nB=file", A="env")

    assert [settings.get(name) for name in "ABC"] == ["env", "file", "config"]


@pytest.mark.parametrize("written", ['"7"', "7", "7.0", '" 7 "'])
def test_a_number_may_be_written_as_a_string_or_not(load, written):
    settings = load(f'\ufeff{{\r\n"maxConcurrentSessions": {written}\r\n}}')

    assert settings.number("maxConcurrentSessions", 3) == 7


@pytest.mark.parametrize("written", ["1,5", "nan", "inf", "$5"])
def test_an_unreadable_cap_is_refused_and_never_defaulted(load, written):
    with pytest.raises(UserError, match=r"maxDailyCostUsd is .* a plain number"):
        load(f'{{"maxDailyCostUsd": "{written}"}}').number("maxDailyCostUsd", 100)


def test_broken_json_is_refused_with_its_line(load):
    with pytest.raises(UserError, match=r"config.json:3:1: not valid JSON"):
        load('{\n"a": "b"\n"c": 1}')


def test_a_misspelt_key_warns_and_a_foreign_one_does_not(load):
    (warning,) = load('{"maxConcurentSessions": "3", "_comment": "", "CACHE_TTL": "1"}').warnings

    assert "Did you mean 'maxConcurrentSessions'?" in warning


@pytest.mark.parametrize("line", ["maxDailyCostUsd: 5", "KEY='unclosed", "bare-secret"])
def test_a_line_of_dotenv_that_sets_nothing_is_refused_without_being_shown(load, line):
    with pytest.raises(UserError, match=r"\.env:4: not a setting") as refusal:
        load(dotenv=f"# A comment\nA=1\n\n{line}\n")

    assert line not in str(refusal.value)


def test_a_secret_in_dotenv_is_not_expanded(load):
    assert load(dotenv="\ufeffexport KEY='a${HOME}b'\r\n").get("KEY") == "a${HOME}b"
