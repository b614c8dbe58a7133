import pytest

from workrail_actors.masking import Masker
from workrail_actors.workspace.git.secret_scan import credential_in


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("token = ghp_" + "a1" * 18, "a GitHub token"),
        ("github_pat_" + "a1_" * 20, "a GitHub token"),
        ("glpat-" + "a1" * 10, "a GitLab token"),
        ("sk-ant-" + "a1-" * 20, "an Anthropic key"),
        ("sk-proj-" + "a1" * 30, "an OpenAI key"),
        ("AKIA" + "A1" * 8, "an AWS key"),
        ("xoxb-" + "1-a" * 10, "a Slack credential"),
        ("-----BEGIN OPENSSH " + "PRIVATE KEY-----", "a private key"),
        ('"DB_PASSWORD": "' + 'tr0ub4dor"', "a password"),
        ('password = os.environ["PASSWORD_2"]', None),
        ('password: "${DB_PASSWORD_1}"', None),
        ('password = "placeholder"', None),
        ("AKIAIOSFODNN7EXAMPLE", None),
        ("class task-" + "a" * 50, None),
    ],
)
def test_a_credential_is_told_from_code_that_only_speaks_of_one(line, what):
    assert credential_in(line, Masker()) == what


@pytest.mark.parametrize(
    ("secret", "line", "caught"),
    [
        ("development", 'mode = "development"', False),
        ("Production", "# Production settings", False),
        ("development", "development = ghp_" + "a1" * 18, True),
        ("swordfish", 'DB_PASSWORD="swordfish"', True),
        ("hunter2hunter2", "x = hunter2hunter2", True),
        ("kQzXwVbNmRtP", "x = kQzXwVbNmRtP", True),
        ("qzkxwvbnmrtpaeio", "x = qzkxwvbnmrtpaeio", True),
        ("correct-horse-battery", "x = correct-horse-battery", True),
    ],
)
def test_a_secret_of_the_host_is_caught_unless_it_is_used_as_an_ordinary_word(secret, line, caught):
    assert bool(credential_in(line, Masker([secret]))) == caught
