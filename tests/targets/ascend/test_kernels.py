"""The tiled kernels, through Huawei's compiler and on IREE."""

import dataclasses
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ukbench
from support import check, full, reproduce
from ukbench.targets.ascend import compiler, graph
from ukbench.targets.ascend.chips import CHIPS
from ukbench.targets.ascend.tiling import Tiler

SMALL_TILES = {"tile_m": 16, "tile_n": 16, "tile_k": 32}
MATMUL = "matmul M=37 N=50 K=70 dtype=f16"
ATTENTION = "attention H=2 Hkv=1 Sq=37 Sk=50 D=24 dtype=f16 causal=bottom_right"
PAGED = "paged_attention H=20 D=24 P=20 lengths=[47,3,60]"


def tiled(case, chip="a2a3-sim", **options):
    return check(case, target=chip, check_runs=2, **options)["builtin"]


@pytest.mark.parametrize("chip", ["a2a3sim", "a5sim"])
@pytest.mark.full
def test_the_small_graphs_run(chip):
    results = ukbench.run(suite="graphs-small", target=chip, out="out", check_runs=2)
    *rows, qwen = results.rows
    assert (results.exit_status(), len(rows), qwen.status) == (0, 6, "unsupported")
    for row in rows:
        assert (row.status, row.variant, row.checked) == ("ok", "builtin", "tiling"), row.message
        assert (row.timing, row.time_us, row.gflops, row.samples) == (None, None, None, None)
        assert row.ukernels_used[0].startswith("mma_")
        assert all(0 < usage.used <= usage.capacity for usage in row.resources.values())
        assert (row.counts["vector functions"] > 0) == (chip == "a5sim")
    assert [len(row.plan) for row in rows] == [1, 1, 4, 4, 2, 2]
    assert [stage["cores"] for stage in rows[0].plan + rows[-1].plan] == [
        "cube and vector",
        "cube",
        "vector",
    ]
    assert reproduce(rows[-1]).returncode == 0


@pytest.mark.parametrize(
    ("chip", "case"),
    [
        ("a2a3-sim", "matmul M=1 N=1 K=1 dtype=f32"),
        ("a2a3-sim", "matmul B=2 M=37 N=50 K=70 dtype=bf16 transpose_a=true bias=row out=bf16"),
        ("a5-sim", "matmul M=37 N=50 K=70 dtype=f32 transpose_b=true bias=full"),
        ("a2a3-sim", "matmul M=37 N=50 K=70 dtype=i8 out=i8"),
        ("a2a3-sim", "bgemm tasks=6 T=70 L=2 Gk=3"),
        ("a2a3-sim", "attention B=2 H=2 Sq=50 Sk=21 D=7 causal=bottom_right mask=additive"),
        ("a5-sim", f"{ATTENTION} mask=bool"),
        ("a2a3-sim", PAGED),
        ("a2a3-sim", "paged_attention H=4 Hkv=2 D=8 P=2 lengths=[131,2] dtype=f32 cut=unroll"),
        ("a2a3-sim", f"{PAGED} B=18 cut=batch"),
    ],
)
@pytest.mark.sampled
def test_edge_tiles(chip, case):
    row = tiled(case, chip, config=SMALL_TILES)
    assert (row.status, row.message) == ("ok", "")


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (MATMUL, "row * 70 + k", "row * 69 + k"),
        full(MATMUL, "(32, 70 - k)", "(32, 69 - k)"),
        full("bgemm tasks=4 T=16 L=1 Gk=2", "slab * 2 + x_first", "slab * 2 + x_first * 0"),
        (ATTENTION, "row - col + 14", "row - col + 15"),
        (PAGED, "length - page * 20 - slot", "length + 1 - page * 20 - slot"),
        full(
            f"{PAGED} cut=batch",
            "block floordiv 2 + first_page",
            "block floordiv 2 + first_page * 0",
        ),
    ],
)
def test_a_wrong_offset_compiles_and_fails_the_check(case, right, wrong, monkeypatch):
    render = graph.Kernel.mlir
    monkeypatch.setattr(graph.Kernel, "mlir", lambda kernel: render(kernel).replace(right, wrong))
    row = tiled(case, config=SMALL_TILES)
    assert (row.status, row.checked) == ("wrong", "tiling")
    kernels = Path("out", row.folder).glob("kernels/*/kernel.mlir")
    assert any(wrong in path.read_text() for path in kernels)


@pytest.mark.parametrize("case", ["matmul M=37 N=48 K=64", "attention Sq=37 Sk=32 D=16"])
def test_a_tile_that_leaves_its_buffer_traps_though_the_result_would_be_right(case, monkeypatch):
    render = graph.Kernel.mlir
    monkeypatch.setattr(graph.Kernel, "mlir", lambda x: render(x).replace("37 - row", "38 - row"))
    row = tiled(case, config=SMALL_TILES)
    assert (row.status, "killed by SIG" in row.message) == ("run-error", True)


@pytest.mark.parametrize(("dtype", "largest"), [("f32", 512), ("f16", 1024)])
def test_a_head_that_the_library_cannot_stage_is_an_overflow(dtype, largest):
    assert tiled(f"attention S=16 D={largest} dtype={dtype}").status == "ok"
    row = tiled(f"attention S=16 D={largest + 1} dtype={dtype}")
    assert (row.status, "of L0A or L0B, which holds 65536" in row.message) == (
        "compile-error",
        True,
    )


def test_a_program_too_few_fails_the_check(monkeypatch):
    plan = compiler.plan_graph

    def short(*arguments):
        whole = plan(*arguments)
        launches = [dataclasses.replace(x, programs=x.programs - 1) for x in whole.launches]
        return dataclasses.replace(whole, launches=launches)

    monkeypatch.setattr(compiler, "plan_graph", short)
    assert "in [32:37, 48:50]" in tiled(MATMUL, config=SMALL_TILES).message


def test_the_host_runs_the_text_that_was_compiled():
    folder = Path("out", tiled(f"{PAGED} cut=unroll").folder)
    host = (folder / "source.mlir").read_text().replace("alloca(", "alloc(")
    guard = r"^ *(%\w+_(size|end|before|past|outside) = |scf.if %\w+_outside ).*\n"
    host = re.sub(guard, "", host.replace(" private @", " @"), flags=re.MULTILINE)
    kernels = folder.glob("kernels/*/kernel.mlir")
    assert [path.read_text() in host for path in kernels] == [True] * 4


@settings(max_examples=100)
@given(
    chip=st.sampled_from(CHIPS),
    sizes=st.tuples(*[st.integers(1, 20_000)] * 3),
    dtype=st.sampled_from(["f16", "f32", "i8"]),
)
def test_a_matmuls_tile_is_whole_fractals_that_fit(chip, sizes, dtype):
    op = ukbench.parse_case("matmul M={} N={} K={} dtype={}".format(*sizes, dtype)).workload
    m, n, k = tile = Tiler(chip, {}).matmul(op)
    assert all(side % 16 == 0 and side < size + 32 for side, size in zip(tile, sizes, strict=True))
    assert 4 * m * n <= chip.buffers["L0C"]
    assert 2 * (m + n) * k * op.signature.inputs[0].numpy.itemsize <= chip.buffers["L1"]


@pytest.mark.parametrize("chip", ["a2a3-sim", "a5-sim"])
@pytest.mark.full
def test_the_largest_tiles_compile_with_double_buffers(chip):
    cases = "matmul M=4096 N=4096 K=4096 dtype=bf16,f32 matmul M=4001 N=4001 K=999 bias=full"
    cases += " attention S=1001 D=128 causal=true mask=bool paged_attention case=Case3 B=1"
    options = {"target": chip, "config": {"multi_buffer": True}, "compile_only": True}
    rows = ukbench.run(cases, out="out", **options).rows
    assert [(row.status, row.message) for row in rows] == [("compiled", "not run")] * 5
    assert rows[0].resources["L0C"].used == rows[0].resources["L0C"].capacity
