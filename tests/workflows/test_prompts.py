import pytest

from workrail_actors.workflows.prompts import fill


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (3.0, "3"),
        (-0.0, "0"),
        (100, "100"),
        (0.000001, "0.000001"),
        (1.5e-7, "1.5e-7"),
        (1e20, "100000000000000000000"),
        (1e21, "1e+21"),
        (["a", 1, None, False], "a,1,,false"),
        ({"é": [1]}, '{"é":[1]}'),
        ([{"a": 1}, 2], '[{"a":1},2]'),
        (None, "[unset: x]"),
        ("{{x}} \\1", "{{x}} \\1"),
    ],
)
def test_a_value_is_printed_once_as_javascript_would_or_as_json(value, text):
    assert fill("{{x}}", {"x": value}) == text


@pytest.mark.parametrize("token", ["{{ x }}", "{{x + 1}}", "{{x.0}}", "{{wr.x}}", "{{é}}", "{x}"])
def test_anything_but_a_plain_path_stays_as_it_is(token):
    assert fill(token, {"x": ["a"], "wr": {"x": 1}, "é": 1}) == token


def test_paths_lead_through_objects_and_give_a_lists_length():
    assert fill("{{a.b.length}} {{a.c.d}}", {"a": {"b": [1, 2]}}) == "2 [unset: a.c.d]"


def test_a_path_through_a_non_object_names_the_key_its_type_and_its_start():
    text = fill("{{a.b.c}}", {"a": {"b": "x" * 99}})
    assert text == f"[unset: a.b.c -- 'b' is string ({'x' * 60}), not an object]"
