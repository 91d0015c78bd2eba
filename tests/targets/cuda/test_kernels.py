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


def planned(case, accumulate=False, wgmma=False):
    op = ukbench.parse_case(case).workload
    loops, *indices = op.indices
    tensors = [*op.signature.inputs[:2], op.sums]
    work = from_loops(tensors, [[*map(loops.index, each)] for each in indices], accumulate)
    return op, plan_matmul(work, 80, wgmma)


def mismatch(case, fill="integers", edit=("", ""), wgmma=False):
    """A full bias stands for an accumulator that does not start at zero."""
    op, plan = planned(case, accumulate="bias=full" in case, wgmma=wgmma)
    inputs = op.inputs(fill, np.random.default_rng(0))
    result = run_emulated(plan, edit, **dict(zip(("a", "b", "initial"), inputs, strict=False)))
    return compare(result, op.tensor_core_reference(inputs, fill)[0]).mismatch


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


@pytest.mark.parametrize(
    "sizes",
    [
        "M=16 N=72 K=600 transpose_a=true",
        "B=2 M=3 N=130 K=77 transpose_b=true",
        full("M=9 N=64 K=1024 transpose_b=true bias=full"),
    ],
)
def test_up_to_16_rows_take_the_decode_path(sizes):
    assert "_decode_" in planned(f"matmul {sizes} dtype=bf16")[1].name
    assert mismatch(f"matmul {sizes} dtype=bf16") == ""


@pytest.mark.parametrize(
    "sizes",
    [
        "M=136 N=72 K=392 dtype=f16",
        "M=72 N=136 K=72 dtype=bf16 transpose_a=true transpose_b=true",
        full("B=2 M=17 N=129 K=523 dtype=bf16 transpose_a=true bias=full"),
        full("M=128 N=128 K=64 dtype=f16 transpose_b=true"),
    ],
)
def test_wgmma_is_exact_on_integers(sizes):
    assert mismatch(f"matmul {sizes}", wgmma=True) == ""


@pytest.mark.parametrize(
    "edit",
    [
        ("show_writes_to_wgmma();", ""),
        ("await_products<1>", "await_products<2>"),
        full(("await_products<0>(sums[0]);", "")),
        full(("await_copies<STAGES - 3>", "await_copies<STAGES - 2>")),
        full(("^ row % 8 * CHUNK", "")),
        full(("STAGE_ALIGNMENT > 16", "false")),
    ],
)
def test_the_emulation_finds_a_fault_in_the_use_of_wgmma(edit):
    assert mismatch("matmul M=128 N=128 K=448 dtype=f16", edit=edit, wgmma=True)


def test_sums_that_round_toward_zero_stay_within_the_bound():
    assert mismatch("matmul M=16 N=16 K=4096 dtype=bf16", "real") == ""


@pytest.mark.parametrize(
    "edit",
    [
        ("__syncthreads();", ""),
        ("await_copies<STAGES - 2>", "await_copies<STAGES - 1>"),
        ("b[0], b[2]", "b[0], b[1]"),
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
