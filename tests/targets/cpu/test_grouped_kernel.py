"""The grouped matmul's kernel, between guard pages."""

import random

import numpy as np
import pytest

import ukbench
from support import full
from support.guarded import EMULATED, NATIVE, WIDE, family_id, run_guarded
from ukbench.ir.work.task import Task
from ukbench.targets.cpu.grouped_plan import plan_grouped
from ukbench.verify.checking import compare


@pytest.mark.parametrize("kernel", ["rows", "dots", "packed"])
@pytest.mark.parametrize("seed", [0, *map(full, range(1, 4))])
@pytest.mark.parametrize(
    "family", [NATIVE[0], *map(full, [*NATIVE[1:], WIDE, *EMULATED])], ids=family_id
)
def test_any_groups_are_right(family, seed, kernel):
    rng = random.Random(f"{family_id(family)} {seed} {kernel}")
    experts = rng.choice([1, 3, 20])
    rows = (
        rng.randint(13 * experts, 60 * experts)
        if kernel == "packed"
        else rng.randint(1, 12 * experts)
    )
    is_transposed = kernel == "dots" or (kernel == "packed" and rng.random() < 0.5)
    case = f"grouped_matmul E={experts} M={rows} N={rng.choice([1, 37, 300])}"
    case += f" K={rng.choice([1, 70, 1100])} dtype={['f32', 'i8', 'bf16', 'f16'][seed]}"
    op = ukbench.parse_case(f"{case} transpose_b={is_transposed} routing=skewed").workload
    signature, numbers = op.signature, (("transpose_b", int(is_transposed)),)
    plan = plan_grouped(Task(op.name, signature.inputs, signature.results, numbers), family, 3)
    assert kernel in plan.name
    for fill in ("integers", "real"):
        inputs = op.inputs(fill, np.random.default_rng(seed))
        output = run_guarded(plan, **dict(zip(plan.interface.arguments, inputs, strict=True)))["c"]
        assert compare(output, *op.reference(inputs, fill)).mismatch == "", case
