"""STREAM's kernels and the roofline's probes alone, between guard pages."""

import numpy as np
import pytest

import ukbench
from support.guarded import EMULATED, HOST_FEATURES, NATIVE, family_id, run_guarded
from ukbench.core.tensors import TensorType
from ukbench.ir.work.task import Task
from ukbench.targets.cpu.planning import plan_kernel

FAMILIES = [*NATIVE, *(pytest.param(x, marks=pytest.mark.full) for x in EMULATED)]


def stream_plan(case, family, threads=3):
    op = ukbench.parse_case(f"stream {case}").workload
    task = Task(f"stream_{op.kernel}", op.signature.inputs, op.signature.results, (("scalar", 11),))
    return op, plan_kernel(task, family, threads)


@pytest.mark.parametrize("family", FAMILIES, ids=family_id)
@pytest.mark.parametrize(
    "case",
    [
        "kernel=copy size=8",
        "kernel=scale size=4004 dtype=f32",
        "kernel=add size=400008",
        "kernel=triad size=400004 dtype=f32",
    ],
)
def test_stream_is_exact_at_any_alignment(case, family):
    op, plan = stream_plan(case, family)
    inputs = op.inputs("integers", np.random.default_rng(0))
    bypassing = plan.c_source("kernel").replace("BYPASSES 0", "BYPASSES 1")
    for source in (None, bypassing):
        result = run_guarded(plan, source, **dict(zip("ab", inputs, strict=False)))["c"]
        np.testing.assert_array_equal(result, op.reference(inputs, "integers")[0].values)


def test_only_buffers_beyond_the_cache_are_stored_around_it():
    names = [stream_plan(f"kernel=copy size={x}", NATIVE[0])[1].name for x in ("1MiB", "1GiB")]
    assert ["nontemporal" in name for name in names] == [False, True]


@pytest.mark.parametrize("family", FAMILIES, ids=family_id)
def test_a_probe_does_all_the_work_that_it_claims(family):
    values = np.array([[1, 2], [3, 3]], np.int32)
    types = (TensorType((2, 2), "i32"),), (TensorType((2,), "i32"),)
    wide = ["bf16"] if "avx512bf16" in HOST_FEATURES and family.lanes == 16 else []
    for kind in ("f32", "f64", "i32", "i8", *wide):
        plan = plan_kernel(Task(f"peak_{kind}", *types, (("products", 3 << 12),)), family, 2)
        assert [*run_guarded(plan, values=values)["totals"]] == [2 * 3 << 12, 9 * 3 << 12], kind
    values = np.arange(2048, dtype=np.int32).reshape(2, 1024)
    task = Task("read", (TensorType((2, 1024), "i32"),), types[1], (("passes", 3),))
    totals = run_guarded(plan_kernel(task, family, 2), values=values)["totals"]
    np.testing.assert_array_equal(totals, 3 * values.sum(axis=1))
