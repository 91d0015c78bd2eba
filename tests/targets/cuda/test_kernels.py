"""The CUDA sources, emulated. This proves their indexing and their barriers, not their speed."""

import random

import numpy as np
import pytest

import ukbench
from support import full
from support.gpu import run_emulated
from ukbench.ir.work.contraction import from_loops
from ukbench.ir.work.interface import LeftToCompilerError
from ukbench.targets.cuda.matmul_plan import plan_matmul
from ukbench.targets.cuda.stream_plan import StreamPlan
from ukbench.verify.checking import compare


def planned(case, accumulate=False):
    op = ukbench.parse_case(case).workload
    loops, *indices = op.indices
    tensors = [*op.signature.inputs[:2], op.sums]
    work = from_loops(tensors, [[*map(loops.index, each)] for each in indices], accumulate)
    return op, plan_matmul(work, 80)


def mismatch(case, fill="integers", edit=("", "")):
    """A full bias stands for an accumulator that does not start at zero."""
    op, plan = planned(case, accumulate="bias=full" in case)
    inputs = op.inputs(fill, np.random.default_rng(0))
    result = run_emulated(plan, edit, **dict(zip(("a", "b", "initial"), inputs, strict=False)))
    return compare(result, op.reference(inputs, fill)[0]).mismatch


@pytest.mark.parametrize("seed", [*range(4), *map(full, range(4, 12))])
@pytest.mark.sampled
def test_a_random_matmul_is_exact_on_integers(seed):
    rng = random.Random(seed)
    # Multiples of 8 take the asynchronous copies, and the others the plain ones.
    unit = 8 if seed % 3 else 1
    m, n = (unit * rng.randint(1, rng.choice([24, 150]) // unit) for _ in "mn")
    k = unit * rng.randint(1, rng.choice([200, 700]) // unit)
    case = (
        f"matmul B={rng.choice([1, 1, 2])} M={m} N={n} K={k} dtype={rng.choice(['bf16', 'f16'])} "
        f"transpose_a={bool(seed & 1)} transpose_b={bool(seed & 2)} "
        f"bias={rng.choice(['none', 'full'])}"
    )
    assert mismatch(case) == "", case


@pytest.mark.parametrize(
    "sizes", ["M=1 N=1 K=1", "M=1 N=72 K=523 bias=full", "M=1100 N=1030 K=8", "M=1160 N=72 K=8"]
)
def test_the_corners(sizes):
    assert mismatch(f"matmul {sizes} dtype=f16") == ""


def test_sums_that_round_toward_zero_stay_within_the_bound():
    assert mismatch("matmul M=16 N=16 K=4096 dtype=bf16", "real") == ""


@pytest.mark.parametrize(
    "edit",
    [
        ("__syncthreads();", ""),
        ("await_copies<STAGES - 2>", "await_copies<STAGES - 1>"),
        ("b[j / 2][j % 2 + 2]", "b[j / 2][j % 2]"),
    ],
)
def test_the_emulation_finds_a_fault(edit):
    assert mismatch("matmul M=32 N=32 K=256 dtype=f16", edit=edit)


@pytest.mark.parametrize(
    ("sizes", "splits"),
    [("M=512 N=512 K=4096", 4), ("M=512 N=4096 K=512", 1), ("M=4096 N=4096 K=4096", 1)],
)
def test_k_is_split_only_where_the_tiles_would_not_fill_the_chip(sizes, splits):
    _, plan = planned(f"matmul {sizes} dtype=bf16")
    assert (plan.splits, len(plan.launches)) == (splits, min(splits, 2))
    assert plan.launches[0].blocks >= 128
    assert plan.shared_bytes <= 99 << 10


@pytest.mark.parametrize("types", ["dtype=f32", "dtype=i8", "dtype=f16 acc=f16"])
def test_other_types_are_left_to_iree(types):
    with pytest.raises(LeftToCompilerError, match="takes bf16 or f16 to f32"):
        planned(f"matmul M=64 N=64 K=64 {types}")


@pytest.mark.parametrize(
    ("kernel", "dtype", "size", "threads"),
    [
        ("copy", "f32", 16 * 1500, 1024),
        ("scale", "f64", 16 * 300, 128),
        ("add", "f64", 16 * 700 + 8, 512),
        ("triad", "f32", 16 * 300 + 12, 256),
        full("triad", "f64", 16 * 257, 256),
    ],
)
def test_stream(kernel, dtype, size, threads):
    op = ukbench.parse_case(f"stream kernel={kernel} size={size} dtype={dtype}").workload
    inputs = op.inputs("integers", np.random.default_rng(0))
    plan = StreamPlan(kernel, op.buffer, 11.0, threads)
    result = run_emulated(plan, **dict(zip("ab", inputs, strict=False)))
    assert np.array_equal(result, op.reference(inputs, "integers")[0].values)
