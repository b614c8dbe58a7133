from workrail_actors.masking import Masker
from workrail_actors.text import did_you_mean, head_and_tail, one_line, printable


def test_control_characters_are_escaped_and_other_scripts_are_kept():
    assert printable("\x1b[2J日本語\x9b\u202e\r\n\t") == "\\x1b[2J日本語\\x9b\\u202e\\r\n\t"


def test_one_line_cannot_forge_a_second():
    assert one_line("a\r\nb\u2028c", 4) == "a b "


def test_long_text_keeps_both_ends_and_says_how_much_is_missing():
    assert head_and_tail("abcdefghij", 4) == "ab\n[... 6 characters left out ...]\nij"
    assert head_and_tail("abcd", 4) == "abcd"


def test_a_near_miss_gets_a_suggestion_and_a_far_one_none():
    assert did_you_mean("workflowid", ["workflowId", "goal"]) == " Did you mean 'workflowId'?"
    assert did_you_mean("zzz", ["workflowId"]) == ""


def test_secrets_are_masked_at_any_depth_and_the_longest_first():
    masker = Masker(["secret-1", "secret-1-and-more", "-----BEGIN-----\nline-of-a-key\n"])

    masked = masker.json({"a": ["x secret-1-and-more", {"secret-1": 2}], "b": "1\tline-of-a-key"})

    assert masked == {"a": ["x [secret]", {"[secret]": 2}], "b": "1\t[secret]"}
