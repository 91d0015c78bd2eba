"""The attention kernels alone, between guard pages."""

import random

import numpy as np
import pytest

import ukbench
from support.guarded import (
    BEST,
    EMULATED,
    FOREIGN,
    NATIVE,
    WIDE,
    build,
    family_id,
    run_contended,
    run_guarded,
)
from ukbench.core.tensors import TensorType
from ukbench.ir.work.attention import Diagonal, SoftCap, attention_from_loops
from ukbench.ir.work.task import Task
from ukbench.targets.cpu.attention_plan import plan_attention
from ukbench.targets.cpu.paged_plan import plan_paged
from ukbench.verify.checking import compare

DTYPES = ("f32", "bf16", "f16")
# Those that differ only in i8 have the same code here.
DISTINCT = {(each.lanes, each.bf16_depth_group): each for each in (WIDE, *reversed(NATIVE))}
RUNNABLE = [
    *(pytest.param(family, id=family_id(family)) for family in DISTINCT.values()),
    *(pytest.param(family, id=family_id(family), marks=pytest.mark.full) for family in EMULATED),
]


def attention_plan(op, family, threads=3, out=None):
    grouped = TensorType((op.B, op.Hkv, op.H // op.Hkv, op.Sq, op.D), op.dtype)
    _, kv, _, *mask = op.signature.inputs
    operands = {
        "q": (grouped, [0, 1, 2, 3, 4]),
        "out": (grouped.of(out or op.dtype), [0, 1, 2, 3, 6]),
    }
    operands |= {"k": (kv, [0, 1, 5, 4]), "v": (kv, [0, 1, 5, 6])}
    operands |= {"mask": (mask[0], [0, 3, 5])} if mask else {}
    rules = [Diagonal({3: 1, 5: -1}, op.diagonal)] * op.is_banded
    rules += [Diagonal({3: -1, 5: 1}, -op.lower_diagonal)] * bool(op.window)
    cap = SoftCap(op.softcap, 1 / op.softcap) if op.softcap else None
    return plan_attention(attention_from_loops(operands, "f32", rules, cap), family, threads)


def attend(op, family, inputs, **options):
    named = dict(zip(("q", "k", "v", "mask"), inputs, strict=False))
    plan = attention_plan(op, family, **options)
    return run_guarded(plan, scale=op.scale, **named)["out"].reshape(inputs[0].shape)


def paged_plan(name, shapes, family, rounds=True):
    paging = (shapes.table, shapes.lengths, "index", "index")
    rows, scores = shapes.rows, shapes.scores
    types = {
        "attention": ((shapes.q, shapes.pool, shapes.pool, *paging[:2]), (shapes.totals,)),
        "scores": ((shapes.q, shapes.pool, *paging), (scores,)),
        "softmax": ((scores,), (scores, rows, rows)),
        "values": ((scores, shapes.pool, *paging), (shapes.totals,)),
        "merge": ((shapes.totals, *[rows] * 4, shapes.out, "index"), (rows, rows, shapes.out)),
    }
    numbers = {"attention": (("scale", 1), ("pages", shapes.pages)), "scores": (("scale", 1),)}
    for each in ("attention", "values") * rounds:
        numbers[each] = (*numbers.get(each, ()), ("rounds_weights", 1))
    for each in ("attention", "scores", "values"):
        numbers[each] = (*numbers.get(each, ()), *shapes.scoring.items())
    return plan_paged(Task(f"paged_{name}", *types[name], numbers.get(name, ())), family, threads=5)


def decode(op, family, inputs):
    values = dict(zip(("q", "keys", "values", "table", "lengths"), inputs, strict=True))
    if op.cut == "spmd":
        totals = run_guarded(paged_plan("attention", op.shapes, family), **values)["totals"]
        return totals.reshape(inputs[0].shape)
    values["out"] = np.full(inputs[0].shape, np.nan, np.float32)
    for shapes, first, first_page in op.steps:
        if first_page == 0:
            values["new_maxima"] = np.full(shapes.rows.shape, np.finfo("f").min)
            values["new_sums"] = np.zeros(shapes.rows.shape, "f")
        values |= {"old_maxima": values["new_maxima"], "old_sums": values["new_sums"]}
        for name in ("scores", "softmax", "values", "merge"):
            plan = paged_plan(name, shapes, family)
            values |= run_guarded(plan, first=first, first_page=first_page, **values)
    return values["out"].reshape(inputs[0].shape)


def assert_right(case, family, fill):
    op = ukbench.parse_case(case).workload
    inputs = op.inputs(fill, np.random.default_rng(1))
    output = (attend if op.name == "attention" else decode)(op, family, inputs)
    assert compare(output, op.reference(inputs, fill)[0]).mismatch == "", case


def random_heads(rng, dtype):
    kv_heads, depth = rng.choice([1, 2]), rng.choice([rng.randint(1, 40), 64, 136])
    return f"H={kv_heads * rng.choice([1, 3, 16, 37])} Hkv={kv_heads} D={depth} dtype={dtype}"


@pytest.mark.parametrize("dtype", ["f32", "bf16", pytest.param("f16", marks=pytest.mark.full)])
@pytest.mark.parametrize("family", RUNNABLE)
@pytest.mark.covering
def test_random_attention(family, dtype):
    rng = random.Random(f"{family_id(family)} {dtype}")
    for mask in ("none", "bool", "additive"):
        sq, sk = (rng.choice([rng.randint(1, 9), rng.randint(90, 210)]) for _ in range(2))
        case = f"attention B={rng.choice([1, 2])} {random_heads(rng, dtype)} Sq={sq} Sk={sk}"
        case += f" mask={mask} causal={rng.choice(['false', 'true', 'bottom_right'])}"
        assert_right(case, family, rng.choice(["integers", "real"]))


def random_scoring(rng):
    window, cap = rng.choice([1, 5, 40, 130]), rng.choice([1, 30, 50])
    return rng.choice([f"window={window}", f"softcap={cap}", f"window={window} softcap={cap}"])


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.full) for x in range(1, 6))]
)
@pytest.mark.parametrize("family", RUNNABLE)
def test_random_windows_caps_and_queries(family, seed):
    rng = random.Random(f"{family_id(family)} {seed}")
    sq, sk = (rng.choice([rng.randint(2, 9), rng.randint(90, 310)]) for _ in range(2))
    dense = f"attention {random_heads(rng, rng.choice(DTYPES))} Sq={sq} Sk={sk}"
    dense += f" mask={rng.choice(['none', 'bool', 'additive'])}"
    dense += f" causal={rng.choice(['false', 'true', 'bottom_right'])}"
    lengths, cut = [rng.randint(100, 200), rng.randint(4, 30)], rng.choice(["spmd", "unroll"])
    heads = rng.choice([random_heads(rng, rng.choice(DTYPES)), "H=4 Hkv=2 D=64"])
    paged = f"paged {heads} Sq={rng.randint(1, 4)} P=13 lengths={lengths} cut={cut}"
    for case in (dense, paged):
        assert_right(f"{case} {random_scoring(rng)}", family, rng.choice(["integers", "real"]))


@pytest.mark.parametrize("family", [BEST, WIDE], ids=family_id)
def test_bf16_rows_may_be_strided_and_of_odd_length(family):
    op = ukbench.parse_case("attention Sq=21 Sk=103 D=37 dtype=bf16").workload
    inputs = op.inputs("real", np.random.default_rng(1))
    named = {name: x[0, 0].T for name, x in zip("qkv", inputs, strict=True)}
    loops = {"q": [1, 0], "k": [1, 2], "v": [3, 2], "out": [3, 0]}
    operands = {x: (TensorType(named.get(x, named["q"]).shape, "bf16"), loops[x]) for x in loops}
    plan = plan_attention(attention_from_loops(operands, "f32"), family, 2)
    output = run_guarded(plan, scale=op.scale, **named)["out"]
    assert compare(output.T[None, None], op.reference(inputs, "real")[0]).mismatch == ""


@pytest.mark.parametrize("seed", range(4))
def test_whatever_tuning_may_reach_is_right(seed):
    rng = random.Random(seed)
    op = ukbench.parse_case("attention H=2 Sq=70 Sk=230 D=40 dtype=bf16 causal=true").workload
    plan = attention_plan(op, BEST)
    for _ in range(6):
        plan = rng.choice(plan.neighbours())
        assert plan.adjusted(plan.parameters) == plan
    inputs = op.inputs("real", np.random.default_rng(1))
    output = run_guarded(plan, scale=op.scale, **dict(zip("qkv", inputs, strict=True)))["out"]
    assert compare(output.reshape(inputs[0].shape), op.reference(inputs, "real")[0]).mismatch == ""


@pytest.mark.parametrize("cut", ["spmd", "unroll", "batch"])
@pytest.mark.parametrize("family", RUNNABLE)
@pytest.mark.covering
def test_random_paged_attention(family, cut):
    rng = random.Random(f"{family_id(family)} {cut}")
    for dtype in DTYPES if cut == "spmd" else [rng.choice(DTYPES)]:
        # Two steps for the first sequence. The table ends with its last page.
        page = rng.randint(50, 130) if cut == "batch" else rng.randint(9, 20)
        longest = page * (1 if cut == "batch" else 64) + rng.randint(1, page)
        lengths = [longest] if cut == "unroll" else [longest, rng.randint(1, page)]
        case = f"paged {random_heads(rng, dtype)} P={page} lengths={lengths} cut={cut}"
        assert_right(f"{case} max_model_len={longest}", family, rng.choice(["integers", "real"]))


@pytest.mark.parametrize("family", RUNNABLE)
def test_few_rows_in_any_tile_and_whatever_tuning_may_reach(family):
    rng = random.Random(family_id(family))
    groups = [
        rng.choice(each) for each in ([1, 2], [3, 4, 5], [6, 7, 8, 128 // max(family.lanes, 8)])
    ]
    for group, dtype in zip(rng.sample(groups, 3), DTYPES, strict=True):
        heads, depth = rng.choice([1, 3, 4]), rng.choice([96, 128])
        lengths = [rng.randint(50, 130), 1, rng.randint(2, 48), 48]
        case = f"paged H={group * heads} Hkv={heads} D={depth} dtype={dtype} P=7 lengths={lengths}"
        op = ukbench.parse_case(f"{case} max_model_len={lengths[0]}").workload
        plan = paged_plan("attention", op.shapes, family)
        assert "few_rows" in plan.name
        for _ in range(rng.randint(0, 3)):
            plan = rng.choice(plan.neighbours())
            assert plan.adjusted(plan.parameters) == plan
        inputs = op.inputs("real", np.random.default_rng(1))
        output = run_guarded(plan, **dict(zip(plan.interface.arguments, inputs, strict=True)))
        (expected,) = op.reference(inputs, "real")
        assert compare(output["totals"].reshape(inputs[0].shape), expected).mismatch == "", case


@pytest.mark.parametrize("family", RUNNABLE)
def test_a_dense_decode_step_reads_its_keys_in_place(family):
    rng = random.Random(family_id(family))
    for dtype, mask in zip(rng.sample(DTYPES, 3), ("none", "bool", "additive"), strict=True):
        rows = rng.choice(["H=2 Sq=1", "H=2 Sq=3", "H=8 Sq=1", "H=8 Sq=2"])
        case = f"attention {rows} Hkv=2 Sk={rng.choice([rng.randint(3, 150), 96])} D=96"
        case += f" dtype={dtype} mask={mask} {rng.choice(['', random_scoring(rng)])}"
        plan = attention_plan(ukbench.parse_case(case).workload, family)
        assert "few_rows" in plan.name
        assert plan.adjusted(plan.tiling._asdict()).parameters == plan.tiling._asdict()
        assert_right(case, family, "real")


@pytest.mark.parametrize(
    "case", ["attention Sq=40 Sk=900 D=64", "paged H=4 Hkv=1 D=128 P=16 context=2000"]
)
def test_more_threads_than_scratch_slots(case):
    op = ukbench.parse_case(case).workload
    if op.name == "attention":
        plan, names, scalars = attention_plan(op, BEST), "qkv", {"scale": op.scale}
    else:
        plan, scalars = paged_plan("attention", op.shapes, BEST), {}
        names = plan.interface.arguments
    inputs = [op.inputs("real", np.random.default_rng(seed)) for seed in range(plan.workgroups + 6)]
    outputs = run_contended(plan, [dict(zip(names, x, strict=True)) | scalars for x in inputs])
    for each, results in zip(inputs, outputs, strict=True):
        (output,) = results.values()
        assert compare(output.reshape(each[0].shape), *op.reference(each, "real")).mismatch == ""


def test_16384_keys_keep_the_bound_of_f32():
    for fill in ("integers", "real"):
        assert_right("attention Sq=40 Sk=16384 D=64 causal=bottom_right", BEST, fill)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(("cut", "depth"), [("spmd", 15), ("spmd", 32), ("unroll", 16)])
def test_nothing_past_a_length_is_read(cut, depth, dtype):
    op = ukbench.parse_case(f"paged H=3 D={depth} P=16 context=21 dtype={dtype} cut={cut}").workload
    _, keys, values, table, _ = inputs = op.inputs("real", np.random.default_rng(1))
    table[0] = [1, 0, *[2**30] * (table.size - 2)]
    (expected,) = op.reference(inputs, "real")
    keys[0, 5:] = values[0, 5:] = np.nan
    assert compare(decode(op, BEST, inputs), expected).mismatch == ""


def test_weights_are_rounded_only_where_the_module_does_so():
    op = ukbench.parse_case("attention Sq=9 Sk=50 D=16 dtype=bf16").workload
    inputs = op.inputs("real", np.random.default_rng(1))
    expected = op.reference(inputs, "real")[0].values
    np.testing.assert_allclose(attend(op, WIDE, inputs, out="f32"), expected, atol=1e-5)

    op = ukbench.parse_case("paged H=9 D=16 P=16 context=50 dtype=bf16").workload
    inputs = op.inputs("real", np.random.default_rng(1))
    expected = op.reference(inputs, "real")[0].values
    for rounds in (False, True):
        plan = paged_plan("attention", op.shapes, WIDE, rounds)
        output = run_guarded(plan, **dict(zip(plan.interface.arguments, inputs, strict=True)))
        assert (abs(output["totals"].reshape(expected.shape) - expected).max() > 1e-5) == rounds


def test_a_nan_survives_the_rounding_of_weights():
    op = ukbench.parse_case("attention Sq=3 Sk=9 D=8 dtype=bf16").workload
    inputs = op.inputs("real", np.random.default_rng(1))
    inputs[0].view(np.uint16)[0, 0, 1, 3] = 0x7FFF
    assert list(np.isnan(attend(op, WIDE, inputs)[0, 0].astype("f")).sum(axis=1)) == [0, 8, 0]


def test_a_nan_shows_in_its_own_row_and_the_lowest_mask_is_not_minus_infinity():
    op = ukbench.parse_case("attention Sq=3 Sk=100 D=8 mask=additive").workload
    q, _, v, mask = inputs = op.inputs("real", np.random.default_rng(1))
    q[0, 0, 1, 3], mask[0, 0] = np.nan, np.finfo("f").min
    ((out,),) = attend(op, BEST, inputs)
    assert list(np.isnan(out).sum(axis=1)) == [0, 8, 0]
    np.testing.assert_allclose(out[0], v[0, 0].mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("family", RUNNABLE)
def test_the_exponential_is_within_a_few_ulp(family):
    shapes = ukbench.parse_case("paged H=1 D=1 P=20000 context=20000").workload.shapes
    scores = np.r_[-np.geomspace(1e-6, 79, 19996), 0, -81, -1e30, -np.inf].astype("f")
    weights = run_guarded(paged_plan("softmax", shapes, family), scores=scores)["weights"].ravel()
    assert list(weights[-4:]) == [1, 0, 0, 0]
    error = np.abs(weights[:-4] / np.exp(scores[:-4].astype("d")) - 1)
    assert (error < 2**-24 * (4 - 2 * scores[:-4])).all()


@pytest.mark.parametrize("dtype", ["bf16", "f16"])
@pytest.mark.parametrize("family", RUNNABLE)
def test_narrowing_rounds_to_nearest_even(family, dtype):
    # With one key, the output is V. These are all finite values, and those halfway between them.
    narrow = TensorType((1,), dtype).numpy
    exact = np.arange(0x7C00 if dtype == "f16" else 0x7F80, dtype=np.uint16).view(narrow)
    exact = exact.astype("f")[128:]
    halfway = exact[:-1] + np.diff(exact) / 2
    values = np.r_[exact, -halfway, np.nextafter(halfway, np.inf), 65520, np.inf, np.nan, 3e-8]
    v = np.resize(values.astype("f"), (1, 24, 1, 4096))
    op = ukbench.parse_case("attention H=24 S=1 D=4096").workload
    output = attend(op, family, [np.zeros_like(v), np.zeros_like(v), v], out=dtype)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(output.astype("f"), v.astype(narrow).astype("f"))


@pytest.mark.parametrize("family", FOREIGN, ids=family_id)
@pytest.mark.parametrize(
    "kernel", ["dense", "attention", "scores", "softmax", "values", "merge", "few rows"]
)
@pytest.mark.covering
def test_every_other_family_builds_without_a_c_library(family, kernel):
    if kernel == "dense":
        op = ukbench.parse_case("attention H=2 S=99 D=130 dtype=f16 causal=true mask=bool").workload
        plan = attention_plan(op, family)
    elif kernel == "few rows":
        op = ukbench.parse_case("paged B=9 H=6 Hkv=2 D=64 P=7 context=99").workload
        plan = paged_plan("attention", op.shapes, family)
    else:
        op = ukbench.parse_case("paged B=2 H=21 D=130 P=7 context=99 dtype=f16").workload
        plan = paged_plan(kernel, op.shapes, family)
    assert build(plan) == ""
