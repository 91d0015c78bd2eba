"""Kernels whose sizes, or whose number of workers, show only at the call."""

import random
from dataclasses import replace

import numpy as np
import pytest

import ukbench
from support.guarded import AVX2, BEST, NATIVE, WIDE, family_id, plans_for, run_guarded
from ukbench.verify.checking import compare

FAMILIES = [
    pytest.param(BEST, id="best"),
    *(
        pytest.param(x, id=family_id(x), marks=pytest.mark.full)
        for x in (WIDE, AVX2)
        if x in [WIDE, *NATIVE]
    ),
]


def assert_right(plan, op, **launch):
    a, b, *bias = inputs = op.inputs("real", np.random.default_rng(1))
    output = run_guarded(plan, **launch, a=a, b=b, **dict(zip(["operand0"], bias, strict=False)))[
        "c"
    ]
    assert compare(output, op.reference(inputs, "real")[0]).mismatch == "", (op, plan.name, launch)


@pytest.mark.parametrize(
    "words",
    [
        "dtype=f32",
        "dtype=i8 transpose_b=true bias=row out=i8",
        pytest.param("dtype=bf16 transpose_a=true bias=full out=bf16", marks=pytest.mark.full),
        pytest.param("dtype=f16 transpose_b=true", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_path_at_random_sizes(family, words):
    rng = random.Random(words)
    op = ukbench.parse_case(f"matmul B=2 M=9 N=9 K=9 dynamic=BMNK {words}").workload
    (plan,) = plans_for(op.mlir(), family)
    assert [path.rows[0] for path in plan.paths] == [1, *(size + 1 for size in plan.switches)]
    for path in plan.paths:
        rows = rng.choice(path.rows[:200])
        sizes = [rng.randint(1, 2), rows, rng.choice([1, 70, 401]), rng.choice([0, 1, 67, 2200])]
        other = replace(op, **dict(zip("BMNK", sizes, strict=True)))
        assert_right(path, other, sizes=sizes, workgroups=rng.choice([1, 16, 104]))


@pytest.mark.parametrize("words", ["M=200 N=300", "M=3 N=900", "M=5 N=333 transpose_b=true"])
def test_a_static_kernel_cuts_its_work_anew_for_more_workers(words):
    op = ukbench.parse_case(f"matmul {words} K=640").workload
    assert_right(*plans_for(op.mlir(), BEST, threads=1), op, workgroups=8 * 13)


def test_many_workers_share_one_packed_b_and_have_several_blocks_each():
    text = ukbench.parse_case("matmul M=4096 N=512 K=512").workload.mlir()
    (few,), (many,) = (plans_for(text, WIDE, threads) for threads in (2, 64))
    assert (few.kernel, many.kernel) == ("packed", "prepacked")
    assert many.workgroups >= 2 * 64
