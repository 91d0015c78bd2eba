"""The matmul kernels alone, between guard pages."""

import random
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import ukbench
from support.guarded import (
    BEST,
    EMULATED,
    FOREIGN,
    NATIVE,
    TILES,
    WIDE,
    build,
    family_id,
    run_contended,
    run_guarded,
)
from ukbench.ir.work.contraction import Epilogue, Step, Strides, from_loops
from ukbench.targets.cpu.families import FAMILIES, choose_family
from ukbench.targets.cpu.matmul_blocking import default_blocking, possible_kernels
from ukbench.targets.cpu.matmul_plan import plan_matmul
from ukbench.verify.checking import compare

DTYPES = ("f32", "bf16", "f16", "i8", "i32")
KERNELS = ("packed", "prepacked", "rows", "dots", "columns")


def epilogue_for(op, bias, work):
    steps, operands, kind = [Step("sums", op.acc)], (), op.acc[0]
    if bias in ("row", "full"):
        operands = (
            (op.signature.inputs[2], work.c_strides if bias == "full" else Strides(0, 0, 1)),
        )
        steps += [Step("operand", op.acc), Step(f"arith.add{kind}", op.acc, (0, 1))]
    if op.shift:
        last = len(steps) - 1
        steps += [
            Step("constant", op.acc, (), op.shift),
            Step("arith.shrsi", op.acc, (last, last + 1)),
        ]
    if op.out != op.acc:
        steps.append(Step(f"arith.trunc{kind}", op.out, (len(steps) - 1,)))
    return Epilogue(op.sums.of(op.out), tuple(steps), operands)


def plan_for(case, family, threads=3, kernel=None, adds_bias_last=False):
    """A full bias is the same as a C to accumulate into, and is passed as that by default."""
    op = ukbench.parse_case(case).workload
    batch = [3] if op.B > 1 else []
    loops = [[2, 0] if op.transpose_a else [0, 2], [1, 2] if op.transpose_b else [2, 1], [0, 1]]
    tensors = [*op.signature.inputs[:2], op.sums]
    accumulate = op.bias == "full" and not adds_bias_last
    work = from_loops(tensors, [batch + each for each in loops], accumulate)
    if op.out != op.acc or (op.bias != "none" and not accumulate):
        work = replace(work, epilogue=epilogue_for(op, None if accumulate else op.bias, work))
    plan = plan_matmul(replace(work, b_is_weight=kernel == "prepacked"), family, threads)
    if kernel:
        assert kernel in possible_kernels(plan.contraction), case
        blocking = default_blocking(plan.contraction, kernel, family, threads)
        plan = replace(plan, kernel=kernel, blocking=blocking)
    return op, plan


def multiply(plan, inputs, source=None):
    names = [x for x in plan.interface.arguments if x != "initial" or plan.contraction.accumulate]
    operands = dict(zip(names, inputs, strict=True))
    for name, (matrix, packed, order) in plan.packings.items():
        panels, steps, tile, group = packed.shape
        columns = operands[name].reshape(matrix.shape).transpose(order)
        padded = np.zeros((panels * tile, steps * group), packed.numpy)
        padded[: len(columns), : columns.shape[1]] = columns
        operands[name] = padded.reshape(panels, tile, steps, group).transpose(0, 2, 1, 3)
    return run_guarded(plan, source, **operands)["c"]


def assert_right(case, family, kernel=None, wander=None, adds_bias_last=False):
    op, plan = plan_for(case, family, kernel=kernel, adds_bias_last=adds_bias_last)
    default = plan
    for _ in range(6 if wander else 0):
        steps = [each for each in plan.neighbours() if each.kernel == kernel and each != default]
        assert steps, f"tuning reaches nothing from {plan.parameters}"
        plan = wander.choice(steps)
    inputs = op.inputs("real", np.random.default_rng(1))
    (expected,) = op.reference(inputs, "real")
    assert compare(multiply(plan, inputs), expected).mismatch == "", (case, plan.parameters)


def random_case(rng, kernel, dtype, transposes):
    """Sizes around the blocks' and the tiles' edges."""
    out = rng.choice(["i32", "i8"] if dtype in ("i8", "i32") else ["f32", "f32", "bf16", "f16"])
    n = rng.choice([rng.randint(2, 40), rng.randint(385, 450)])
    if kernel in ("packed", "prepacked"):
        m, k = (
            rng.randint(33, 130 if kernel == "packed" else 300),
            rng.choice([rng.randint(1, 70), rng.randint(1030, 1100)]),
        )
    elif kernel == "rows":
        m, k = rng.choice([rng.randint(2, 13), rng.randint(14, 96)]), rng.randint(1, 300)
    elif kernel == "columns":
        m, k = rng.randint(2, 70), rng.choice([rng.randint(2, 600), rng.randint(4100, 4200)])
    else:
        m = rng.choice([rng.randint(1, 7), rng.randint(29, 32)])
        k = 64 * m + rng.choice([rng.randint(0, 70), rng.randint(8200, 8300) if m > 8 else 1])
    return (
        f"matmul B={1 if kernel == 'prepacked' else rng.choice([1, 1, 2])} "
        f"M={m} N={n} K={k} dtype={dtype} "
        f"transpose_a={transposes[0]} transpose_b={transposes[1]} "
        f"bias={rng.choice(['none', 'row', 'full'])} out={out}"
    )


def sweep(family, kernel, dtype, every_layout):
    rng = random.Random(f"{family_id(family)} {kernel} {dtype} {every_layout}")
    layouts = {
        "packed": [(0, 0), (1, 1), (0, 1), (1, 0)],
        "prepacked": [(0, 1), (1, 0), (0, 0), (1, 1)],
        "rows": [(0, 0), (1, 0)],
        "dots": [(0, 1), (0, 1)],
        "columns": [(0, 1), (1, 1)],
    }[kernel]
    # The first half reaches each way of packing each operand.
    for transposes in layouts if every_layout else layouts[: len(layouts) // 2]:
        case = random_case(rng, kernel, dtype, transposes)
        assert_right(case, family, kernel, adds_bias_last=rng.random() < 0.5)


def distinct_paths():
    """A type once for each vector width and way to multiply. The rest differ in widening alone."""
    paths = {}
    for family in (BEST, *NATIVE, WIDE):
        for dtype in DTYPES if family == BEST else ("f32", "bf16", "i8"):
            if dtype != "bf16" or family.lanes >= BEST.lanes:
                paths.setdefault((family.lanes, dtype, family.depth_group(dtype)), (family, dtype))
    return list(paths.values())


def path_id(path):
    return f"{family_id(path[0])}-{path[1]}"


MAIN_PATHS = [(BEST, dtype) for dtype in ("f32", "bf16", "i8")]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("path", MAIN_PATHS, ids=path_id)
@pytest.mark.sampled
def test_random_shapes(path, kernel):
    sweep(path[0], kernel, path[1], every_layout=False)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("path", [x for x in distinct_paths() if x not in MAIN_PATHS], ids=path_id)
@pytest.mark.covering
def test_random_shapes_in_other_types_and_widths(path, kernel):
    sweep(path[0], kernel, path[1], every_layout=False)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "family", [BEST, pytest.param(WIDE, marks=pytest.mark.full)], ids=family_id
)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "i8"])
@pytest.mark.covering
def test_whatever_tuning_may_reach_is_right(family, kernel, dtype):
    rng = random.Random(f"{family_id(family)} {kernel} {dtype}")
    transposes = (kernel != "dots" and rng.random() < 0.3, kernel != "rows")
    assert_right(random_case(rng, kernel, dtype, transposes), family, kernel, wander=rng)


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("family", [*NATIVE, WIDE, *EMULATED], ids=family_id)
def test_every_layout_in_every_family(family, kernel, dtype):
    sweep(family, kernel, dtype, every_layout=True)


@pytest.mark.parametrize(
    "sizes",
    [
        "M=1 N=1 K=1 dtype=i8",
        "M=1 N=1 K=333 dtype=bf16",
        "M=77 N=1 K=333 dtype=i8",
        "M=77 N=1 K=5 transpose_a=true",
        "M=77 N=45 K=1 dtype=i8 transpose_b=true",
        "M=1 N=4500 K=9 dtype=f16",
        "M=3 N=70 K=5 transpose_a=true transpose_b=true",
        "M=2200 N=3 K=3",
        "M=200 N=20 K=4300 bias=full",
        "M=16 N=100 K=1024 transpose_b=true bias=full",
        "B=300 M=2 N=2 K=2",
        "M=48 N=64 K=1024 dtype=i8",
    ],
)
def test_degenerate_shapes(sizes):
    assert_right(f"matmul {sizes}", BEST)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("types", ["dtype=f32 out=bf16 bias=row", "dtype=i8 out=i8 bias=full"])
@pytest.mark.sampled
def test_sums_stay_wide_between_blocks_of_k_and_take_the_bias_once(kernel, types):
    case = f"matmul M=14 N=70 K=300 {types} transpose_b={kernel != 'rows'}"
    op, plan = plan_for(case, BEST, kernel=kernel, adds_bias_last=True)
    plan = plan.adjusted(plan.parameters | {"block_k": 128, "block_n": 64})
    inputs = op.inputs("integers", np.random.default_rng(1))
    assert compare(multiply(plan, inputs), *op.reference(inputs, "integers")).mismatch == ""


@pytest.mark.parametrize("n", [20, 300])
@pytest.mark.parametrize("dtype", ["bf16", "i8"])
@pytest.mark.covering
def test_a_is_read_in_place_only_in_whole_lanes(dtype, n):
    for k in (200, 201):
        case = f"matmul M=130 N={n} K={k} dtype={dtype}"
        assert f"A_IN_PLACE {int(k == 200)}" in plan_for(case, WIDE)[1].c_source("kernel")
        assert_right(case, WIDE)


@pytest.mark.parametrize(("kernel", "threads"), [("packed", 1), ("packed", 3), ("rows", 2)])
def test_more_threads_than_scratch_slots(kernel, threads):
    op, plan = plan_for("matmul M=96 N=200 K=700 dtype=bf16 out=bf16", BEST, threads, kernel)
    inputs = [op.inputs("real", np.random.default_rng(seed)) for seed in range(plan.workgroups + 6)]
    outputs = run_contended(plan, [dict(zip("ab", each, strict=True)) for each in inputs])
    for each, output in zip(inputs, outputs, strict=True):
        assert compare(output["c"], *op.reference(each, "real")).mismatch == ""


@pytest.mark.parametrize("size", ["SIZE_M 41", "SIZE_N 22", "CALL_K 10"])
def test_the_guard_pages_bite(size):
    op, plan = plan_for("matmul M=40 N=21 K=9", BEST, kernel="packed")
    name, value = size.split()
    source = plan.c_source("kernel").replace(f"{name} {int(value) - 1}ul", f"{size}ul")
    inputs = op.inputs("real", np.random.default_rng(1))
    with pytest.raises(subprocess.CalledProcessError, match="SIGSEGV"):
        multiply(plan, inputs, source)


@pytest.mark.parametrize("family", NATIVE, ids=family_id)
def test_i8_extremes_do_not_saturate(family):
    _, plan = plan_for("matmul M=40 N=20 K=600 dtype=i8", family)
    rows, columns = (np.resize(np.int8([-128, 127]), count) for count in (40, 20))
    inputs = [np.tile(rows[:, None], 600), np.tile(columns, (600, 1))]
    expected = 600 * np.outer(rows.astype(int), columns)
    np.testing.assert_array_equal(multiply(plan, inputs), expected)


@pytest.mark.parametrize("family", NATIVE, ids=family_id)
def test_every_f16_value_widens_exactly(family):
    _, plan = plan_for("matmul M=1 N=65536 K=1 dtype=f16", family)
    values = np.arange(65536, dtype=np.uint16).view(np.float16)
    (widened,) = multiply(plan, [np.ones(1, np.float16), values])
    np.testing.assert_array_equal(widened, values.astype(np.float32))


@pytest.mark.parametrize("family", FOREIGN, ids=family_id)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.covering
def test_every_other_family_builds_without_a_c_library(family, kernel):
    dtype = ("i8", "f16")[KERNELS.index(kernel) % 2]
    case = random_case(random.Random(0), kernel, dtype, (kernel != "dots", kernel != "rows"))
    assert build(plan_for(case, family, kernel=kernel)[1]) == ""


@pytest.mark.parametrize("dtype", ["bf16", "i8"])
def test_the_layout_for_matrix_registers_is_right(dtype):
    for sizes in ("M=70 N=45 K=1100 bias=row", "M=16 N=130 K=37 transpose_b=true"):
        case = f"matmul {sizes} dtype={dtype}"
        assert "_32x32_" in plan_for(case, TILES)[1].name
        assert_right(case, TILES)


def test_a_family_that_has_never_run_is_chosen_only_by_name():
    (amx,) = (family for family in FAMILIES if not family.has_run)
    assert choose_family("x86_64", amx.features).name == "avx512vnni"
    assert choose_family("x86_64", amx.features, "amx") == amx
    assert build(plan_for("matmul M=64 N=64 K=64 dtype=i8", amx)[1]) == ""
