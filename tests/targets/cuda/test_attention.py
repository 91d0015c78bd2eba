"""The fused attention kernel, emulated, as the rewrite plans it for an op's own MLIR."""

import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import ukbench
from support import full
from support.gpu import run_emulated
from ukbench.ir.work.attention import Fill
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cuda import attention_plan
from ukbench.targets.cuda.planning import plan_kernel
from ukbench.verify.checking import compare

CAUSAL = "attention H=2 Hkv=1 Sq=40 Sk=150 D=32 dtype=f16 causal=bottom-right"


def rewritten(case):
    op = ukbench.parse_case(case).workload
    choose = partial(plan_kernel, capability=80, block=256, uses_wgmma=False)
    return op, rewrite(op.mlir().encode(), choose, False)


def planned(case):
    op, module = rewritten(case)
    (plan,) = module.kernels.values()
    return op, plan


def attended(op, plan, inputs, edit=("", "")):
    names = [name for name in plan.interface.arguments if name != "scale"]
    values = dict(zip(names, inputs, strict=True))
    return run_emulated(plan, edit, scale=np.float32(op.scale), **values)


def mismatch(case, edit=("", "")):
    op, plan = planned(case)
    for fill in op.fills:
        inputs = op.inputs(fill, np.random.default_rng(0))
        (expected,) = op.reference(inputs, fill)
        result = attended(op, plan, inputs, edit).reshape(expected.values.shape)
        if found := compare(result, expected).mismatch:
            return found
    return ""


def common_sizes(rng):
    kv_heads = rng.randint(1, 2)
    return (
        f"H={kv_heads * rng.choice([1, 3, 4])} Hkv={kv_heads} D={rng.choice([5, 16, 24, 64, 80])} "
        f"dtype={rng.choice(['f16', 'bf16'])} {rng.choice(['', '', 'softcap=20'])}"
    )


@pytest.mark.parametrize("seed", [*range(3), *map(full, range(3, 30))])
@pytest.mark.sampled
def test_random_attention(seed):
    rng = random.Random(seed)
    queries = rng.choice([1, rng.randint(2, 70)])
    causal = rng.choice(
        ["false", "true", "bottom-right", f"bottom-right window={rng.randint(1, 90)}"]
    )
    case = (
        f"attention B={rng.randint(1, 2)} Sq={queries} Sk={queries + rng.choice([0, 37, 600])} "
        f"{common_sizes(rng)} causal={causal} mask={rng.choice(['none', 'bool', 'additive'])}"
    )
    assert mismatch(case) == "", case


@pytest.mark.parametrize("seed", [*range(2), *map(full, range(2, 20))])
@pytest.mark.sampled
def test_random_paged_attention(seed):
    rng = random.Random(seed)
    queries = rng.choice([1, 1, 3])
    lengths = [queries + rng.choice([0, rng.randint(1, 700)]) for _ in range(3)]
    case = (
        f"paged_attention {common_sizes(rng)} Sq={queries} P={rng.choice([1, 7, 16, 128])} "
        f"lengths={lengths} {rng.choice(['', 'window=50', 'window=600'])}"
    )
    assert mismatch(case.replace(", ", ",")) == "", case


@pytest.mark.parametrize("sizes", ["Sq=130 Sk=70 D=8", full("Sq=33 Sk=40 D=256")])
def test_the_widest_blocks_and_heads(sizes, monkeypatch):
    monkeypatch.setattr(attention_plan, "MULTIPROCESSORS", 1)
    assert mismatch(f"attention {sizes} dtype=bf16 causal=bottom-right") == ""


@pytest.mark.parametrize(
    "edit",
    [
        ("__syncthreads();", ""),
        full(("await_copies<0>", "await_copies<1>")),
        full(("key >= row.seen.limit", "key > row.seen.limit")),
        full(("row.sum *= fading", "row.sum *= 1")),
    ],
)
def test_the_emulation_finds_a_fault(edit):
    assert mismatch(CAUSAL, edit)


@pytest.mark.parametrize("dtype", ["bf16", full("f16")])
def test_a_result_in_f32_shows_no_rounding_of_the_weights(dtype):
    op, plan = planned(f"attention Sq=8 Sk=40 D=16 dtype={dtype}")
    plan = attention_plan.plan_attention(replace(plan.work, out=plan.work.out.of("f32")), 80)
    inputs = op.inputs("real", np.random.default_rng(0))
    (expected,) = op.reference(inputs, "real")
    assert np.abs(attended(op, plan, inputs).ravel() - expected.values.ravel()).max() < 2e-6


@pytest.mark.parametrize(
    "change",
    [{"fill": Fill(False, -1e9)}, full({"empty_rows": "nan"}), full({"empty_rows": "nan to zero"})],
)
def test_a_row_that_sees_no_key_gives_what_its_program_gives(change):
    op, plan = planned("attention Sq=2 Sk=600 D=8 dtype=f16 mask=bool")
    q, k, v, mask = op.inputs("real", np.random.default_rng(0))
    plan = attention_plan.plan_attention(replace(plan.work, **change), 80)
    wanted = {None: v.astype(float).mean(2).ravel(), "nan": np.nan, "nan to zero": 0}
    result = attended(op, plan, [q, k, v, np.zeros_like(mask)]).reshape(2, 8)
    assert plan.splits > 1
    assert np.allclose(result, wanted[change.get("empty_rows")], atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(
    ("sizes", "reason"), [("D=64 dtype=f32", "not f32"), ("D=264 dtype=f16", "a depth over 256")]
)
def test_what_it_does_not_take_is_left_with_the_reason(sizes, reason):
    assert reason in rewritten(f"attention S=16 {sizes}")[1].left[0]
