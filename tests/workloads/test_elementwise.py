import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import ukbench
from support import QUICK, check, check_module, command, reproduce
from ukbench.verify.checking import compare, poison
from ukbench.workloads.base import Expected
from ukbench.workloads.elementwise.operators import OPERATORS
from ukbench.workloads.libraries import LIBRARIES

each_operator = pytest.mark.parametrize("operator", OPERATORS, ids=lambda each: each.name)


def assert_all_ok(cases):
    rows = ukbench.run(cases, ukernels="off", check_only=True, check_runs=2, out="out").rows
    assert [(row.case, row.message) for row in rows if row.status != "ok"] == []


@each_operator
@pytest.mark.sampled
def test_the_generated_code_is_right_on_the_corners(operator):
    assert_all_ok(f"{operator.name} n=203 dtype={operator.dtypes[0]}")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(x.name, x.dtypes[1 + turn % (len(x.dtypes) - 1)]) for turn, x in enumerate(OPERATORS)],
)
@pytest.mark.covering("dtype")
@pytest.mark.full
def test_the_corners_of_another_type(name, dtype):
    assert_all_ok(f"{name} n=203 dtype={dtype}")


@pytest.mark.full
@each_operator
def test_every_type(operator):
    assert_all_ok(f"{operator.name} n=4099 dtype={','.join(operator.dtypes)}")


@each_operator
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_both_libraries_agree_with_the_reference_in_every_type(operator, library):
    engine = LIBRARIES[library]()
    for dtype in operator.dtypes:
        op = ukbench.parse_case(f"{operator.name} n=203 dtype={dtype}").workload
        (baseline,) = (each for each in op.baselines() if each.library == library)
        for fill in op.fills:
            inputs = op.inputs(fill, np.random.default_rng(0))
            output = np.empty(op.result.shape, op.result.numpy)
            with np.errstate():
                baseline.prepare(engine, [*map(engine.wrap, inputs)])([engine.wrap(output)])
            verdict = compare(output, op.reference(inputs, fill)[0], baseline.signed_zeros)
            assert verdict.mismatch == "", (dtype, fill)


@pytest.mark.parametrize(
    ("a", "b", "result"), [("3x1x5", "4x1", (3, 4, 5)), ("1", "2x1x3x1", (2, 1, 3, 1))]
)
def test_a_broadcast_of_either_operand(a, b, result):
    case = ukbench.parse_case(f"sub a={a} b={b}")
    assert case.workload.result.shape == result
    assert_all_ok(case)


@pytest.mark.full
@settings(max_examples=8)
@given(mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_dims=4, max_side=5))
def test_any_broadcast(shapes):
    a, b = ("x".join(map(str, each)) for each in shapes.input_shapes)
    case = ukbench.parse_case(f"sub a={a} b={b}")
    assert case.workload.result.shape == shapes.result_shape
    assert_all_ok(case)


@pytest.mark.parametrize(
    ("canonical", "aliases"),
    [
        ("eq", ["cmp_eq", "equal", "EqFwdOp", "CMP-EQ"]),
        ("maximum", ["MaximumFwdOp", "max"]),
        ("logical_and", ["LogicalAndFwdOp", "logical-and"]),
    ],
)
def test_every_spelling_is_one_case(canonical, aliases):
    cases = [ukbench.parse_case(f"{x} a=[64] dtype=float32") for x in (canonical, *aliases)]
    assert {(case.id, case.op) for case in cases} == {(f"{canonical} n=64 dtype=f32", canonical)}


def test_no_two_ops_share_a_spelling():
    for operator in OPERATORS:
        assert {ukbench.parse_case(f"{x} n=1").op for x in operator.all_names} == {operator.name}


@pytest.mark.full
def test_an_alias_and_its_baselines_continue_the_series_of_the_op(capsys):
    for name in ("cmp_eq", "equal"):
        ukbench.run(
            f"{name} n=64", ukernels="off", baselines=True, out=name, roofline=False, **QUICK
        )
        assert command(f"history add {name} --history h", capsys).status == 0
    stored = "".join(path.read_text() for path in Path("h").rglob("*.json"))
    assert ("cmp_eq" in stored, "eq n=64" in stored) == (False, True)
    assert command("report equal -o junit.xml", capsys).status == 0
    found = [
        {each.get("name"): each.get("value") for each in case.iter("property")}
        for case in ElementTree.parse("junit.xml").iter("testcase")
    ]
    assert [(x["op"], x["op_family"], x["op_module"], x["tag"]) for x in found] == [
        ("eq", "comparison", "ukbench.workloads.elementwise", tag)
        for tag in ("off", "numpy", "torch")
    ]
    assert json.loads(Path("equal/results.json").read_text())["rows"][0]["family"] == "comparison"


@pytest.mark.parametrize(
    ("case", "right", "wrong", "symptom"),
    [
        ("maximum", "arith.maximumf %left, %right", "arith.maxnumf %left, %right", "expected nan"),
        ("ne", "cmpf une", "cmpf one", "got 0, expected 1"),
        (
            "sub",
            "%value = arith.subf %left, %right",
            "%back = arith.subf %right, %left : f32\n%value = arith.negf %back",
            "got -0, expected 0",
        ),
    ],
)
def test_a_kernel_that_is_wrong_only_on_nan_or_on_zeros_fails(case, right, wrong, symptom):
    case = f"{case} n=100"
    text = ukbench.parse_case(case).workload.mlir()
    row = check_module(text.replace(right, wrong), case)
    assert (row.status, "on special data" in row.message) == ("wrong", True)
    assert symptom in row.message


def test_poison_is_wrong_even_where_nan_is_right():
    expected, output = Expected(np.array([np.nan, 2.0])), np.empty(2, np.float32)
    poison(output, expected)
    assert compare(output, expected).mismatch.startswith("2 of 2 elements")


def test_integers_beyond_f64_are_told_apart():
    expected = Expected(np.array([2**62 + 1]))
    assert f"got {2**62}, expected {2**62 + 1}" in compare(np.array([2**62]), expected).mismatch


@pytest.mark.parametrize("case", ["ge n=70 dtype=f64", "div a=[3,5] b=[5] dtype=f64"])
def test_the_reproducer_passes(case):
    finished = reproduce(check(case, ukernels="off")["off"])
    assert (finished.returncode, "[SUCCESS]" in finished.stdout) == (0, True), finished.stderr


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("add a=[4,3] b=[4]", "do not broadcast"),
        ("add n=4 b=[4]", "needs either a length"),
        ("div n=4 dtype=i32", "Valid: f32, bf16, f16, f64"),
        ("bitwise_or n=4 dtype=f32", "unknown dtype"),
        ("add a=[1,1,1,1,1,1,1,1,1]", "the limit is 8"),
    ],
)
def test_an_impossible_case_names_the_cause(case, cause):
    with pytest.raises(ukbench.UsageError, match=cause):
        ukbench.parse_case(case)
