import itertools
import re
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.attention.bias import causal_lower_right

import ukbench
from support import QUICK, check, check_module, command, full, reproduce
from support.fakes import datasets, fills_that_catch, softmax_mean
from ukbench.workloads import attention
from ukbench.workloads.memory import memory_needed

LONG = "attention H=4 Hkv=2 S=2048 D=64 causal=true dtype="
SHORT = "attention H=4 Hkv=2 S=64 D=64 causal=true dtype="


def flash(op, q, k, v, scale=None, shift=0, from_row=0, heads=None, weight_type=np.float32):
    """Right as it stands."""
    heads = np.arange(op.H) // (op.H // op.Hkv) if heads is None else heads
    q, k, v = (each.astype(np.float32) for each in (q, k[:, heads], v[:, heads]))
    rows = np.arange(op.Sq)[:, None]
    visible = np.arange(op.Sk) <= rows + op.diagonal + shift * (rows >= from_row)
    scores = np.where(visible, q @ k.mT * np.float32(scale or op.scale), -np.inf)
    return softmax_mean(scores, v, weight_type)


def mean_of_v(op, q, k, v):
    return flash(op, np.zeros_like(q), k, v)


def without_a_maximum(op, q, k, v):
    q, k, v = (each.astype(np.float32) for each in (q, k, v))
    with np.errstate(over="ignore", invalid="ignore"):
        weights = np.exp(q @ k.mT * np.float32(op.scale))
        return weights @ v / weights.sum(axis=-1, keepdims=True)


FAULTS = {
    "zeros": lambda op, q, k, v: np.zeros(q.shape),
    "a constant": lambda op, q, k, v: np.full(q.shape, 0.75),
    "the mean of V": mean_of_v,
    "no scale": partial(flash, scale=1),
    "one key too many": partial(flash, shift=1),
    "one key too few": partial(flash, shift=-1),
    "heads grouped the wrong way": partial(flash, heads=[0, 1, 0, 1]),
}


@pytest.mark.parametrize("case", [f"{SHORT}bf16", f"{LONG}bf16", full(f"{LONG}f32")])
def test_each_planted_fault_is_caught(case):
    """https://github.com/Xilinx/mlir-air/issues/1427"""
    op, _ = datasets(case)
    assert fills_that_catch(case, partial(flash, weight_type=op.signature.inputs[0].numpy)) == []
    for name, fault in FAULTS.items():
        assert fills_that_catch(case, fault) == ["integers", "real"], name
    # Early rows have few keys, so one more or less shows easily. These have the most.
    for shift in (1, -1):
        assert fills_that_catch(case, partial(flash, shift=shift, from_row=op.Sq - 2))


@pytest.mark.parametrize("shift", [1, -1])
def test_one_key_among_16384_shows_in_bf16(shift):
    case = "attention Sq=2 Sk=16384 D=64 dtype=bf16 causal=bottom_right"
    assert fills_that_catch(case, flash) == []
    assert "integers" in fills_that_catch(case, partial(flash, shift=shift))


def test_logits_summed_one_term_at_a_time_stay_within_the_bound():
    def sequential(op, q, k, v):
        terms = (q * np.float32(op.scale))[..., None, :] * k[:, :, None]
        return softmax_mean(np.cumsum(terms, axis=-1)[..., -1], v)

    for depth in (17, 103, 500):
        assert fills_that_catch(f"attention H=30 Sq=20 Sk=7 D={depth}", sequential) == []


def test_an_f32_case_refuses_weights_rounded_to_16_bits():
    assert "real" in fills_that_catch(f"{LONG}f32", partial(flash, weight_type=np.float16))


def test_logits_are_near_100_and_the_reference_stays_finite():
    """https://github.com/iree-org/iree/pull/24829"""
    case = "attention S=16 D=16"
    op, data = datasets(case)
    (q, k, _), (expected,) = data["integers"]
    assert 90 < np.median(q @ k.mT * op.scale) < 110
    assert np.isfinite(expected.values).all() and np.isfinite(expected.bound).all()
    assert fills_that_catch(case, without_a_maximum) == ["integers"]
    assert fills_that_catch(case, FAULTS["zeros"]) and fills_that_catch(case, FAULTS["no scale"])


@pytest.mark.filterwarnings("ignore:Lower right causal bias")
@given(
    sizes=st.tuples(*[st.integers(1, 3)] * 3, *[st.integers(1, 20)] * 3),
    causal=st.sampled_from(["false", "true", "bottom_right"]),
    mask=st.sampled_from(["none", "bool", "additive"]),
)
def test_the_reference_follows_pytorch(sizes, causal, mask):
    batch, kv_heads, group, sq, sk, depth = sizes
    op = ukbench.parse_case(
        f"attention B={batch} H={kv_heads * group} Hkv={kv_heads} Sq={sq} Sk={sk} D={depth} "
        f"causal={causal if mask == 'none' else 'false'} mask={mask}"
    ).workload
    inputs = op.inputs("real", np.random.default_rng(0))
    q, k, v, *masks = (torch.from_numpy(x if x.dtype == bool else x.astype("d")) for x in inputs)
    bias = masks[0][:, None] if masks else None
    if op.causal == "bottom_right":
        bias = causal_lower_right(sq, sk)._materialize()
    theirs = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, bias, is_causal=op.causal is True, enable_gqa=True
    )
    np.testing.assert_allclose(op.reference(inputs, "real")[0].values, theirs, atol=1e-6)
    visible = np.arange(sk) <= np.arange(sq)[:, None] + op.diagonal
    assert op.flops == 4 * batch * op.H * depth * visible.sum()


@pytest.mark.parametrize(
    "case",
    [
        "attention S=1 D=1",
        # Two heads of 21 rows pad to as many tiles as one of 42, which IREE can mistake them for.
        "attention H=6 Hkv=2 S=7 D=64",
        "attention B=2 H=3 Sq=41 Sk=13 D=20 dtype=f16 causal=bottom_right mask=additive",
        "attention H=4 Hkv=1 Sq=1 Sk=333 D=256",
    ],
)
@pytest.mark.sampled
def test_odd_cases_pass(case):
    rows = check(case, ukernels="off,custom")
    assert [(row.status, row.message) for row in rows.values()] == [("ok", "")] * 2


def test_long_inputs_are_decomposed_in_slices(monkeypatch):
    def needed(length):
        return memory_needed(ukbench.parse_case(f"attention H=32 S={length} D=128").workload)

    assert needed(65536) < 4 * needed(16384)
    monkeypatch.setattr(attention, "_SCORES_IN_A_SLICE", 1)
    case = "attention H=2 Sq=600 Sk=700 D=8 causal=bottom_right mask=bool"
    assert ukbench.parse_case(case).workload.mlir("decomposed").count("util.call") == 3
    row = check(case, ukernels="off")["off"]
    assert (row.status, row.message) == ("ok", "")


def test_slices_stay_within_the_stack_of_irees_ukernel():
    (row,) = ukbench.run("attention H=4 S=4096 D=64", ukernels="builtin", compile_only=True).rows
    assert (row.status, row.message) == ("compiled", "not run")


def test_each_variant_gets_its_best_form_and_the_table_says_so(capsys):
    done = command("run attention S=40 D=16 --ukernels off,custom --loads 2 --out out", capsys)
    off, custom = ukbench.load_results("out").rows
    assert (off.config, custom.config) == ({"form": "decomposed"}, {"form": "fused"})
    assert custom.speedup == ukbench.speedup(custom, over=off) is not None
    assert all(x in done.out for x in ("off (decomposed)", "custom (fused)", "fastest form"))
    assert reproduce(custom).returncode == 0


def test_a_speed_up_is_over_the_faster_form_of_off():
    case = "attention S=40 D=16 dtype=bf16 causal=true form=fused,decomposed"
    rows = ukbench.run(case, ukernels="off,custom", **QUICK).rows
    assert [(row.status, row.config["form"], row.variant) for row in rows] == [
        ("ok", *each) for each in itertools.product(("fused", "decomposed"), ("off", "custom"))
    ]
    assert ["attention" in row.ukernels_used[0] for row in rows[1::2]] == [True, False]
    best = min(rows[::2], key=lambda row: row.time_us)
    for row in rows:
        assert row.speedup == (None if row is best else ukbench.speedup(row, over=best))


def test_every_way_to_choose_a_form_agrees(tmp_path):
    case = "attention S=8 D=8"
    (tmp_path / "tracked.toml").write_text(
        f'[suites.default]\ncases = ["{case}"]\nconfigs = [{{ form = "fused" }}]'
    )
    jobs = ukbench.list_jobs()
    assert {job.config["form"] for job in jobs} == {"fused"}
    assert jobs == ukbench.list_jobs(f"{case} FORM = Fused")
    assert jobs == ukbench.list_jobs(case, config={"form": "fused"})
    assert jobs == ukbench.list_jobs(case, config={"form": ["fused"]})
    mixed = ukbench.list_jobs(f"matmul M=1 N=1 K=1 {case}", config={"form": "fused"})
    assert [job.config for job in mixed] == [{}] * 3 + [{"form": "fused"}] * 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run attention H=6 Hkv=4 S=8 D=8", "H=6 is not a multiple of Hkv=4"),
        ("run attention H=2 Hkv=4 S=8 D=8", "H=2 is not a multiple of Hkv=4"),
        ("run attention S=2147483647 D=8", "must be at most 2097152"),
        ("run attention Sq=8 D=8", "needs Sk"),
        ("run attention S=8 Sk=9 D=8", "either it or them"),
        ("run attention S=8 D=8 dtype=i8", "Valid: f32, bf16, f16"),
        ("run attention S=8 D=8 causal=bottom", "Did you mean 'bottom_right'"),
        ("run attention S=8 D=8 form=fuzed", "Did you mean 'fused'"),
        ("run matmul M=1 N=1 K=1 --config form=fused", "none of the selected ops"),
        ("add attention S=8 D=8 form=fused", "part of a row's config"),
    ],
)
def test_impossible_parameters_exit_2_before_compiling(line, cause, capsys, tmp_path):
    done = command(line, capsys)
    assert (done.status, list(tmp_path.iterdir())) == (2, [])
    assert cause in done.err


def test_spellings_share_an_id():
    spellings = ("S=8 D=4 causal=bottom-right", "b=1 h=1 hkv=1 d=4 sk=8 sq=8 is_causal=1 mask=none")
    ids = {ukbench.parse_case(f"sdpa {each}").id for each in spellings}
    assert ids == {"attention B=1 H=1 Sq=8 Sk=8 D=4 dtype=f32 causal=true"}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("1.250000000e-01 : f32", "1.0 : f32"),
        ("arith.cmpi sle", "arith.cmpi slt"),
        ("tensor<1x2x2x", "the head in a group is the outer loop"),
    ],
)
@pytest.mark.sampled
def test_a_fault_planted_in_the_module_gets_no_time(right, wrong):
    case = f"{LONG}bf16"
    text = ukbench.parse_case(case).workload.mlir("fused")
    edited = text.replace(right, wrong)
    if "outer loop" in wrong:
        edited = text.replace("(b, h, g, m,", "(b, g, h, m,").replace(
            "<(b, g, h, m,", "<(b, h, g, m,"
        )
    row = check_module(edited, case, "custom", check_only=False)
    assert (row.status, row.time_us) == ("wrong", None)
    assert "attention" in row.ukernels_used[0]


@pytest.mark.parametrize("mask", ["bool", "additive"])
def test_a_fully_masked_row_gives_zero_and_nan_never_passes(mask):
    """https://github.com/iree-org/iree/issues/24175. IREE's code for the fused op gives NaN."""
    case = f"attention S=8 D=8 mask={mask}"
    assert not datasets(case)[1]["real"][1][0].values[0, 0, 0].any()
    rows = check(case, ukernels="off,custom", config={"form": "fused"})
    assert (rows["custom"].status, rows["off"].status) == ("ok", "wrong")
    assert re.search(r"in \[0:1, 0:1, 0:1, 0:8\].*8 are NaN.*24175", rows["off"].message)


def test_a_stack_overrun_is_a_compile_error_with_both_numbers():
    """https://github.com/iree-org/iree/issues/16421"""
    flags = ["--iree-llvmcpu-stack-allocation-limit=16"]
    row = check("attention S=128 D=64 dtype=f16", ukernels="builtin", compile_flags=flags)[
        "builtin"
    ]
    assert row.status == "compile-error"
    assert re.search(r"limit of 16 bytes.* \d+ bytes", row.message)
