"""The convolution kernels alone, between guard pages."""

import random

import numpy as np
import pytest

import ukbench
from support.guarded import BEST, EMULATED, NATIVE, WIDE, family_id, plans_for, run_guarded
from ukbench.verify.checking import compare

RUNNABLE = [
    pytest.param(BEST, id="best"),
    *(
        pytest.param(x, id=family_id(x), marks=pytest.mark.full)
        for x in [WIDE, *NATIVE, *EMULATED]
        if x != BEST
    ),
]


def assert_right(case, family, rng):
    op = ukbench.parse_case(f"conv {case} layout=nhwc").workload
    fill = rng.choice(op.fills)
    image, weights, *bias = inputs = op.inputs(fill, np.random.default_rng(1))
    _, plan = plans_for(op.mlir(), family)
    for _ in range(rng.randint(0, 2) * hasattr(plan, "neighbours")):
        plan = rng.choice(plan.neighbours() or [plan])
    if op.groups == 1 or op.groups == op.C == op.F:
        weights = weights.reshape(op.F, op.C // op.groups, -1).T
    else:
        weights = np.moveaxis(weights, 1, -1)
    if staging := plan.stagings.get("image"):
        source, before, result = staging
        sides = zip(before, source.shape, result.shape, strict=True)
        image = image.reshape(source.shape).astype(result.numpy)
        image = np.pad(image, [(low, whole - size - low) for low, size, whole in sides])
    values = {
        "image": image,
        "weights": run_guarded(plan.interface.packer, weights=weights)["packed"],
    }
    values |= dict(zip(["operand0"], bias, strict=False))
    output = run_guarded(plan, workgroups=rng.choice([None, 40]), **values)["c"]
    (expected,) = op.reference(inputs, fill)
    assert compare(output.reshape(expected.values.shape), expected).mismatch == "", case


def random_window(rng):
    def pair(*choices):
        return f"{rng.choice(choices)}x{rng.choice(choices)}"

    sides = f"N={rng.choice([1, 2])} H={rng.randint(9, 14)} W={rng.randint(9, 30)}"
    window = f"kernel={pair(1, 2, 3, 5)} stride={pair(1, 1, 2, 3)} dilation={pair(1, 1, 2)}"
    return f"{sides} {window} padding={pair(0, 1, 2, 11)} bias={rng.choice(['true', 'false'])}"


@pytest.mark.parametrize(
    "dtype", ["f32", "bf16", "i8", pytest.param("f16", marks=pytest.mark.full)]
)
@pytest.mark.parametrize("family", RUNNABLE)
def test_random_convolutions(family, dtype):
    rng = random.Random(f"{family_id(family)} {dtype}")
    groups = rng.choice([1, 1, 3])
    channels, filters = rng.choice([1, 3, 21, 70]), rng.choice([5, 16, 75])
    sizes = f"C={groups * channels} F={groups * filters} groups={groups}"
    assert_right(f"{sizes} {random_window(rng)} dtype={dtype}", family, rng)
    assert_right(
        f"C={rng.choice([4, 37, 64])} depthwise=true {random_window(rng)} dtype={dtype}",
        family,
        rng,
    )


@pytest.mark.parametrize(
    "case",
    [
        "C=3 F=20 H=21 W=21 kernel=7 stride=2 padding=3",
        "C=1100 F=70 H=5 W=5 kernel=3 padding=1 bias=true",
        "C=2200 F=20 H=5 W=5 kernel=1 dtype=i8",
        "C=20 W=50 kernel=9 padding=4 depthwise=true",
    ],
)
def test_short_and_long_runs(case):
    assert_right(case, BEST, random.Random(case))
