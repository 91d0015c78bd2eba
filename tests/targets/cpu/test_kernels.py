"""The C kernels alone, between guard pages, in every family that can run or be emulated here."""

import platform
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import CHECKOUT
from ukbench.assets import UKERNELS
from ukbench.checking import compare
from ukbench.host import cpu_identity
from ukbench.lowering.contraction import from_loops
from ukbench.targets.cpu.families import FAMILIES, choose_family
from ukbench.targets.cpu.kernels import compile_flags, zig
from ukbench.targets.cpu.matmul_plan import plan_matmul

DTYPES = ("f32", "bf16", "f16", "i8", "i32")
KERNELS = ("packed", "rows", "dots")
HOST_FEATURES = frozenset(
    name.replace("_", "").replace("asimddp", "dotprod") for name in cpu_identity()[1]
)
BEST = choose_family(platform.machine(), HOST_FEATURES)
NATIVE = [
    f for f in FAMILIES if f.architecture == BEST.architecture and f.features <= HOST_FEATURES
]
# qemu has no AVX-512.
EMULATED = [f for f in FAMILIES if f not in NATIVE and not f.name.startswith("avx512")]
# AVX-512's vector width and tile, in this CPU's instructions: all of it but one intrinsic.
WIDE = replace(FAMILIES[0], name="wide", architecture=BEST.architecture, flags=BEST.flags)


def family_id(family):
    return f"{family.architecture}-{family.name}"


def plan_for(case, family, threads=3):
    op = ukbench.parse_case(case).workload
    batch = [3] if op.B > 1 else []
    loops = [[2, 0] if op.transpose_a else [0, 2], [1, 2] if op.transpose_b else [2, 1], [0, 1]]
    tensors = [*op.signature.inputs[:2], op.sums]
    work = from_loops(tensors, [batch + each for each in loops], accumulate=op.bias == "full")
    return op, plan_matmul(work, family, threads)


def build(plan, source=None):
    Path("kernel.c").write_text(source or plan.c_source("kernel"))
    flags = [*compile_flags(plan.family), "-Werror", f"-I{UKERNELS / 'cpu'}"]
    for file in (Path("kernel.c"), CHECKOUT / "tests/support/guard_pages.c"):
        subprocess.run([zig(), "cc", *flags, "-c", file, "-o", f"{file.stem}.o"], check=True)
    link = [zig(), "ld.lld", "kernel.o", "guard_pages.o", "-o", "guarded"]
    return subprocess.run(link, capture_output=True, text=True, check=False).stderr


def run_guarded(plan, inputs, c, source=None):
    architecture = plan.family.architecture
    assert build(plan, source) == ""
    buffers = [*(inputs[1::-1] if plan.contraction.swapped else inputs[:2]), c]
    emulator = []
    if plan.family in EMULATED:
        assert shutil.which(f"qemu-{architecture}"), "make test-full needs qemu-user"
        emulator = [f"qemu-{architecture}", "-cpu", "max"]
    header = np.array([plan.workgroups, *(each.nbytes for each in buffers)], np.uint64)
    data = b"".join(each.tobytes() for each in (header, *buffers))
    return subprocess.run([*emulator, "./guarded"], input=data, capture_output=True, check=False)


def assert_right(case, family, kernel=None):
    op, plan = plan_for(case, family)
    assert kernel in (None, plan.kernel), case
    inputs = op.inputs("real", np.random.default_rng(1))
    (expected,) = op.reference(inputs, "real")
    # A full bias is the same as a C to accumulate into.
    c = inputs[2] if op.bias == "full" else np.ones(op.sums.shape, op.sums.numpy)
    finished = run_guarded(plan, inputs, c)
    assert finished.returncode == 0, case
    for output in np.frombuffer(finished.stdout, c.dtype).reshape(2, *c.shape):
        assert compare(output, expected).mismatch == "", case


def random_case(rng, kernel, dtype, transposes):
    """Sizes around the blocks' and the tiles' edges, that the plan gives to this kernel."""
    n = rng.choice([rng.randint(2, 40), rng.randint(385, 450)])
    if kernel == "packed":
        m, k = rng.randint(33, 130), rng.choice([rng.randint(1, 70), rng.randint(1030, 1100)])
    elif kernel == "rows":
        m, k = rng.randint(2, 32), rng.randint(1, 100)
    else:
        m = rng.choice([rng.randint(1, 7), rng.randint(29, 32)])
        k = 64 * m + rng.choice([rng.randint(0, 70), rng.randint(8200, 8300) if m > 8 else 1])
    return (
        f"matmul B={rng.choice([1, 1, 2])} M={m} N={n} K={k} dtype={dtype} "
        f"transpose_a={transposes[0]} transpose_b={transposes[1]} "
        f"bias={rng.choice(['none', 'full'])}"
    )


def sweep(family, kernel, dtype, every_layout):
    rng = random.Random(f"{family_id(family)} {kernel} {dtype} {every_layout}")
    layouts = {
        "packed": [(0, 0), (1, 1), (0, 1), (1, 0)],
        "rows": [(0, 0), (1, 0)],
        "dots": [(0, 1), (0, 1)],
    }[kernel]
    # The first half reaches each way of packing each operand.
    for transposes in layouts if every_layout else layouts[: len(layouts) // 2]:
        assert_right(random_case(rng, kernel, dtype, transposes), family, kernel)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("family", [*NATIVE, WIDE], ids=family_id)
def test_random_shapes(family, kernel, dtype):
    sweep(family, kernel, dtype, every_layout=False)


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
        "B=300 M=2 N=2 K=2",
        "M=48 N=64 K=1024 dtype=i8",
    ],
)
def test_degenerate_shapes(sizes):
    assert_right(f"matmul {sizes}", BEST)


@pytest.mark.parametrize("size", ["SIZE_M 41", "SIZE_N 22", "SIZE_K 10"])
def test_the_guard_pages_bite(size):
    op, plan = plan_for("matmul M=40 N=21 K=9", BEST)
    name, value = size.split()
    source = plan.c_source("kernel").replace(f"{name} {int(value) - 1}ul", f"{size}ul")
    inputs = op.inputs("real", np.random.default_rng(1))
    assert run_guarded(plan, inputs, np.zeros((40, 21), "f"), source).returncode == -11


@pytest.mark.parametrize("family", NATIVE, ids=family_id)
def test_i8_extremes_do_not_saturate(family):
    op, plan = plan_for("matmul M=40 N=20 K=600 dtype=i8", family)
    inputs = [np.full(each.shape, -128, np.int8) for each in op.signature.inputs]
    finished = run_guarded(plan, inputs, np.zeros((40, 20), np.int32))
    assert set(np.frombuffer(finished.stdout, np.int32)) == {600 * 128 * 128}


@pytest.mark.parametrize("family", NATIVE, ids=family_id)
def test_every_f16_value_widens_exactly(family):
    _, plan = plan_for("matmul M=1 N=65536 K=1 dtype=f16", family)
    values = np.arange(65536, dtype=np.uint16).view(np.float16)
    finished = run_guarded(plan, [np.ones(1, np.float16), values], np.zeros(65536, "f"))
    widened = np.frombuffer(finished.stdout, np.float32)[:65536]
    np.testing.assert_array_equal(widened, values.astype(np.float32))


@pytest.mark.parametrize("family", FAMILIES, ids=family_id)
def test_every_family_builds_without_a_c_library(family):
    for kernel in KERNELS:
        for dtype in ("i8", "f16"):
            case = random_case(
                random.Random(0), kernel, dtype, (kernel != "dots", kernel != "rows")
            )
            assert build(plan_for(case, family)[1]) == ""
