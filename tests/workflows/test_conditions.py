import pytest

from workrail_actors.workflows.conditions import Condition, describe, holds


def check(condition, **context):
    return holds(Condition.model_validate(condition), context)


@pytest.mark.parametrize(
    ("left", "right", "equal"),
    [
        (None, None, True),
        (None, "", False),
        (None, False, False),
        (" Large\n", "large", True),
        ("1", "1.0", False),
        ("", 0, True),
        (" 1E3 ", 1000, True),
        ("0x10", 16, True),
        ("-0x10", -16, False),
        (".5", 0.5, True),
        ("1_000", 1000, False),
        ("nan", 0, False),
        ("\u0661", 1, False),
        ("YES", True, True),
        ("0", False, True),
        ("on", True, False),
        ("on", False, False),
        (2, 2.0, True),
        (1, True, False),
        (0, False, False),
        (True, True, True),
        ([], [], False),
        ({}, {}, False),
        (["a"], "a", False),
    ],
)
def test_equality_is_loose_and_symmetric(left, right, equal):
    assert check({"var": "x", "equals": right}, x=left) is equal
    assert check({"var": "x", "equals": left}, x=right) is equal
    assert check({"var": "x", "not_equals": left}, x=right) is not equal
    assert check({"var": "x", "in": ["other", left]}, x=right) is equal


@pytest.mark.parametrize(
    ("operator", "passing"), [("gt", [6]), ("gte", [5, 6]), ("lt", [4.5]), ("lte", [4.5, 5])]
)
def test_only_numbers_are_ordered(operator, passing):
    values = [4.5, 5, 6, "5", True, None, [5]]
    assert [x for x in values if check({"var": "x", operator: 5}, x=x)] == passing


def test_contains_looks_in_the_value_as_text():
    assert check({"var": "x", "contains": " B,3 "}, x=["a", "b", 3.0])
    assert check({"var": "missing", "contains": ""})
    assert not check({"var": "missing", "contains": "null"})


def test_a_bare_var_is_false_only_for_null_false_zero_and_empty_text():
    values = [None, False, 0, 0.0, "", [], {}, "false", "0"]
    assert [x for x in values if check({"var": "x"}, x=x)] == [[], {}, "false", "0"]


def test_the_first_operator_alone_decides():
    assert check({"var": "x", "lte": 2, "gte": 1}, x=9)
    assert check({"or": [], "and": []})


def test_dots_are_not_paths():
    assert not check({"var": "a.b"}, a={"b": 1})
    assert check({"var": "a.b"}, **{"a.b": 1})


def test_a_malformed_node_makes_the_whole_condition_false_if_it_is_reached():
    assert check({})
    assert not check({"not": {}})
    assert not check({"not": {"equals": 1}})
    assert not check({"or": [{}, {"var": "x"}]}, x=1)
    assert check({"or": [{"var": "x"}, {}]}, x=1)


def test_a_condition_is_described_as_people_write_one():
    either = {"or": [{"var": "n", "gt": 2}, {"not": {"var": "done"}}]}
    condition = Condition.model_validate({"and": [{"var": "size", "in": ["l"]}, either]})
    assert describe(condition) == 'size in ["l"] and (n > 2 or not (done))'
