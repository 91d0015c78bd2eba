"""The kernels for quantised weights, between guard pages."""

import random
from functools import partial

import numpy as np
import pytest

import ukbench
from support import full
from support.guarded import BEST, EMULATED, NATIVE, WIDE, family_id, run_guarded
from ukbench.core.buffers import to_buffer
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.planning import plan_kernel
from ukbench.verify.checking import compare
from ukbench.workloads.matmul import quantised

OTHERS = [family for family in (*NATIVE, WIDE, *EMULATED) if family != BEST]


def multiply(op, family, inputs, wander=None):
    choose = partial(plan_kernel, family=family, threads=3)
    *_, plan = rewrite(op.mlir().encode(), choose, False).kernels.values()
    for _ in range(4 if wander else 0):
        plan = wander.choice(plan.neighbours())
    names = ["a", *op.b_parts, *["operand0"] * (op.bias != "none")]
    values = dict(zip(names, inputs, strict=True))
    if op.activations == "i8":
        quotients, values["a_scales"] = quantised.in_steps(values["a"].reshape(op.M, -1, op.group))
        values["a"] = np.rint(quotients).astype(np.int8)
    values["codes"] = to_buffer(values["codes"])
    if packer := plan.interface.packer:
        values["codes"] = run_guarded(packer, **values)["packed"]
    return plan, run_guarded(plan, **values)["c"]


def random_case(rng, kernel):
    rows = (
        rng.randint(25, 300)
        if kernel == "expanded"
        else rng.choice([1, 2, 5, 6, rng.randint(1, 6)])
    )
    rows = rng.choice([rows, rng.randint(7, 90)]) if kernel == "integers" else rows
    group = rng.choice([32, 64, 128, 320, "row"])
    depth = 2 * rng.randint(1, 400) if group == "row" else group * rng.randint(1, 9)
    choices = {
        "weights": ["i4", "i8"],
        "dtype": ["f32", "bf16", "f16"],
        "scales": ["f32", "bf16", "f16"],
        "zero_points": [True, False],
        "constant_b": [True, False],
        "bias": ["none", "row"],
        "out": ["f32", "bf16"],
        "activations": ["i8" if kernel == "integers" else "float"],
    }
    words = [f"{name}={rng.choice(values)}" for name, values in choices.items()]
    # With fewer columns than rows, the activations could be taken for the weights.
    columns = max(rng.choice([3, 64, 150]), rows * (kernel == "integers"))
    return f"matmul M={rows} N={columns} K={depth} group={group} {' '.join(words)}"


@pytest.mark.parametrize("kernel", ["floats", "integers", "expanded"])
@pytest.mark.parametrize(
    ("family", "seed"),
    [
        (BEST, 0),
        *(full(BEST, x) for x in range(1, 8)),
        *(full(x, y) for x in OTHERS for y in (0, 1)),
    ],
    ids=lambda x: x if isinstance(x, int) else family_id(x),
)
def test_random_shapes_and_formats(family, seed, kernel):
    rng = random.Random(f"{family_id(family)} {seed} {kernel}")
    op = ukbench.parse_case(case := random_case(rng, kernel)).workload
    fill = rng.choice(op.fills)
    inputs = op.inputs(fill, np.random.default_rng(seed))
    plan, output = multiply(op, family, inputs, rng if seed % 2 else None)
    assert seed % 2 or plan.kernel == kernel
    assert compare(output, *op.reference(inputs, fill)).mismatch == "", (case, plan.parameters)


@pytest.mark.parametrize("weights", ["i4", "i8"])
@pytest.mark.parametrize("family", [BEST, *map(full, OTHERS)], ids=family_id)
def test_the_largest_codes_do_not_saturate(family, weights):
    case = f"matmul M=2 N=16 K=256 group=256 weights={weights} zero_points=true activations=i8"
    op = ukbench.parse_case(case).workload
    a, codes, scales, zeros = op.inputs("integers", np.random.default_rng(0))
    a[0], a[1], codes[:], zeros[:] = 127, -127, -1, 0
    inputs = [a, codes, scales, zeros]
    assert (
        compare(multiply(op, family, inputs)[1], *op.reference(inputs, "integers")).mismatch == ""
    )
