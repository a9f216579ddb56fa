import pytest

from stlwatch import check
from stlwatch.errors import InputError

X = {"x": [5, 1, 6, 7, 2, 2]}


@pytest.mark.parametrize("engine", ["batched", "rtamt"])
def test_rise_and_fall_compare_a_condition_with_itself_a_sample_ago(engine):
    assert check("rise(x > 4)", X, engine=engine)["robustness"].to_list() == [None, -3, 2, -2, -3, -2]
    assert check("FALL(x > 4)", X, engine=engine)["robustness"].to_list() == [None, 1, -3, -3, 2, -2]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("edge(x > 1)", 'no function "edge"'),
        ("sin(x) > 1", 'no function "sin"'),
        ("rise(x > 1) > 0", "this is a condition"),
        ("abs(x)", "this is a number"),
        ("rise(x, x)", "the functions are"),
        ("rise(" * 30 + "x" + ")" * 30, "split the formula"),
        ("once[0,1ns] x", "units of time"),
        ("once[0,0.001us] x", "shorter than the period"),
        ("once[0.5s,3s] x", "shorter than the period"),
    ],
)
def test_a_faulty_call_or_bound_is_named(formula, cause):
    with pytest.raises(InputError, match=cause):
        check(formula, X)
