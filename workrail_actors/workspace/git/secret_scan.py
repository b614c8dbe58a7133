"""Recognising a credential in a line that is about to be committed."""

import re

from workrail_actors.masking import Masker

_SHAPES = {
    "a GitHub token": r"\b(gh[pousr]_[A-Za-z0-9_]{30}|github_pat_\w{40})",
    "a GitLab token": r"\bglpat-[\w-]{20}",
    "an Anthropic key": r"\bsk-ant-[\w-]{20}",
    "an OpenAI key": r"\bsk-((proj|svcacct|admin)-[\w-]{40}|[A-Za-z0-9]{40})",
    "an AWS key": r"\b(AKIA|ASIA)(?![0-9A-Z]{9}EXAMPLE)[0-9A-Z]{16}\b",
    "a Slack credential": r"\bxox[abeprs]-[\w-]{20}|hooks\.slack\.com/services/T\w{8,}/B\w+/\w{20}",
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY",
    # One word with a letter and a digit in it, which is no variable and no placeholder.
    "a password": r"""(?i)passw(or)?d["']?\s{0,9}[:=]\s{0,9}["']
                      (?=[^"']{0,99}\d)(?=[^"']{0,99}[a-z])[^"'\s${}<>%]{8,100}["']""",
}
_PATTERNS = {
    name: re.compile(shape, re.VERBOSE if "\n" in shape else 0) for name, shape in _SHAPES.items()
}
# A setting such as NODE_ENV=development counts as a secret once it is in `setupEnv`. Generated
# tokens are longer than a word, or have digits, punctuation or mixed case.
_WORD = re.compile("[A-Za-z][a-z]{1,14}|[A-Z]{2,15}")
_ASSIGNED_TO_CREDENTIAL = r"""(?i:passw(or)?d|secret|token|api.?key)["']?\s{0,9}[:=]\s{0,9}["']?"""


def credential_in(line: str, masker: Masker) -> str | None:
    """What kind of credential the line seems to hold, in words, or None."""
    for secret in masker.secrets_in(line):
        if not _WORD.fullmatch(secret) or re.search(_ASSIGNED_TO_CREDENTIAL + secret, line):
            return "one of the host's secrets"
    return next((name for name, pattern in _PATTERNS.items() if pattern.search(line)), None)
