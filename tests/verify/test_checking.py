"""Wrong kernels, planted in real modules, must all be caught."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import check_module, reproduce
from support.planted import planted_module
from ukbench.runner.session import Session
from ukbench.verify.checking import compare, poison
from ukbench.workloads.base import Expected

CASE = "matmul M=32 N=32 K=32"
C = "c[m * N + n]"
AS_BF16 = "union { float f; unsigned u; } x = {sum + a[m * K + k] * b[k * N + n]}; x.u &= ~0xffffu"


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ({"store": f"{C} = 0"}, "got 0, expected"),
        ({"depth": "K - 1"}, "1024 of 1024 elements are wrong, in [0:32, 0:32]"),
        ({"step": "sum += b[m * K + k] * a[k * N + n]"}, "in 5 of 5 calls on integers data"),
        ({"step": f"{{ {AS_BF16}; sum = x.f; }}"}, "in 5 of 5 calls on real data"),
        (
            {"store": f"{C} = sum + (m == 30 && n == 7) * 1e-3f"},
            "1 of 1024 elements are wrong, in [30:31, 7:8]",
        ),
        ({"store": f"if (m < 31) {C} = sum"}, "32 are NaN or infinite"),
        ({"store": f"if (calls == 1) {C} = sum"}, "intermittent, in 4 of 5 calls"),
        ({"store": f"{C} += sum"}, "1024 are NaN"),
    ],
    ids=["zeros", "k-tail", "swapped", "narrow", "one-element", "unwritten", "stale", "adds"],
)
def test_a_planted_fault_is_caught_and_described(fault, told):
    row = check_module(planted_module(CASE, **fault), CASE, check_only=False)
    assert (row.status, row.timing, row.time_us, row.samples) == ("wrong", None, None, None)
    assert told in row.message


@pytest.mark.parametrize("caller_owned", [True, False])
def test_the_kernel_passes_without_a_fault(caller_owned):
    row = check_module(planted_module(CASE, caller_owned=caller_owned), CASE)
    assert (row.status, row.ukernels_used) == ("ok", ["planted"])
    assert row.outputs == ("caller-owned" if caller_owned else "allocated")
    assert sum(each.calls for each in row.checks) == 10


def test_one_bad_call_in_ten_fails_the_row():
    """https://github.com/nod-ai/iree-amd-aie/issues/347"""
    spoil = f"{C} = sum + (calls == 4 && m / 8 == 1 && n >= 16)"
    row = check_module(planted_module(CASE, store=spoil), CASE)
    assert (row.status, row.intermittent) == ("wrong", True)
    assert "intermittent, in 1 of 5 calls" in row.message
    assert "128 of 1024 elements are wrong, in [8:16, 16:32]" in row.message


@pytest.mark.parametrize(
    "store", [f"{C} = sum + (calls == 23 && m + n == 0)", f"if (calls != 23) {C} = sum"]
)
def test_a_fault_too_rare_for_the_check_is_caught_while_timing(store):
    text = planted_module(CASE, store=store)
    assert check_module(text, CASE).status == "ok"
    row = check_module(text, CASE, check_only=False, loops=40)
    assert (row.status, row.intermittent, row.time_us) == ("wrong", True, None)


def test_results_that_a_module_allocates_are_checked_on_new_inputs():
    # Right for the first inputs that its process sees, and then always the same answer.
    text = planted_module(CASE, caller_owned=False)
    first = ukbench.parse_case(CASE).workload.inputs("integers", np.random.default_rng([0, 0]))[0]
    is_first = " && ".join(f"a[{i}] == {int(x)}" for i, x in enumerate(first[0, :12]))
    planted_module(CASE, store=f"{C} = sum * ({is_first} || a[0] != (int)a[0])")
    row = check_module(text, CASE)
    assert (row.status, row.checks[0].calls, row.checks[0].wrong_calls) == ("wrong", 5, 4)


def test_a_fast_wrong_row_does_not_take_the_data_of_slower_ones(monkeypatch):
    def slow_baselines(session, row, request):
        row, result = load(session, row, request)
        return dataclasses.replace(row, call_s=0.6 if row.plan.baseline else 1e-6), result

    load = Session.load
    monkeypatch.setattr(Session, "load", slow_baselines)
    text = planted_module(CASE, step=f"{{ {AS_BF16}; sum = x.f; }}", caller_owned=False)
    check_module(text, CASE, baselines=True, check_only=False)
    assert [row.status for row in ukbench.load_results("out").rows] == ["wrong", "ok", "ok"]


def test_the_reproducer_of_a_wrong_row_shows_the_mismatch():
    row = check_module(planted_module(CASE, store=f"{C} = sum + (m == 3 && n == 4)"), CASE)
    finished = reproduce(row)
    assert finished.returncode != 0
    assert "element at index 100" in finished.stdout + finished.stderr
    assert list(Path("out", row.folder).parent.glob("data-integers-0/input0.bin"))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float16])
def test_poison_is_wrong_in_every_element(dtype):
    expected = Expected(np.arange(-128, 128).reshape(16, 16))
    output = expected.values.astype(dtype)
    assert compare(output, expected).mismatch == ""
    poison(output, expected)
    assert compare(output, expected).mismatch.startswith("256 of 256")


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.0021, 0.9979])
def test_the_bound_is_held_on_both_sides_and_far_into_a_tensor(bad):
    expected = Expected(np.ones((3, 1 << 17)), np.full((3, 1 << 17), 0.002, np.float32))
    output = np.full((3, 1 << 17), 1.0019, np.float32)
    assert compare(output, expected).max_share_of_bound == pytest.approx(0.95, abs=0.001)
    output[2, 5] = bad
    assert "1 of 393216 elements are wrong, in [2:3, 5:6]" in compare(output, expected).mismatch
