"""The tiled kernels, through Huawei's compiler and on IREE."""

import dataclasses
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ukbench
from support import check, full, reproduce
from ukbench.targets.ascend import compiler, graph, tracing
from ukbench.targets.ascend.chips import CHIPS
from ukbench.targets.ascend.tiling import Tiler

SMALL_TILES = {"tile_m": 16, "tile_n": 16, "tile_k": 32}
MATMUL = "matmul M=37 N=50 K=70 dtype=f16"
ATTENTION = "attention H=2 Hkv=1 Sq=37 Sk=50 D=24 dtype=f16 causal=bottom_right"
PAGED = "paged_attention H=20 D=24 P=20 lengths=[47,3,60]"


def tiled(case, chip="a2a3-sim", **options):
    return check(case, target=chip, ukernels="builtin", check_runs=2, **options)["builtin"]


@pytest.mark.parametrize("chip", ["a2a3sim", "a5sim"])
@pytest.mark.full
def test_the_small_graphs_run(chip):
    options = {"target": chip, "ukernels": "builtin", "check_runs": 2}
    rows = ukbench.run(suite="graphs-small", out="out", **options).rows
    for row in rows:
        assert (row.status, row.variant, row.checked) == ("ok", "builtin", "final-ir"), row.message
        assert row.timing in ("modelled", None) and row.samples is None
        assert row.ukernels_used[0].startswith("mma_")
        assert all(0 < usage.used <= usage.capacity for usage in row.resources.values())
        assert (row.counts["vector functions"] > 0) == (chip == "a5sim")
    assert [len(row.plan) for row in rows] == [1, 1, 4, 4, 2, 2, 16]
    assert [stage["cores"] for stage in rows[0].plan + rows[-2].plan] == [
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
        ("a5-sim", PAGED),
        ("a2a3-sim", "maximum a=[3,1,70] b=[5,1] dtype=bf16"),
        ("a5-sim", "gt n=5000 dtype=f16"),
        ("a2a3-sim", "logical_xor n=77"),
        ("a5-sim", "mul a=[9,70] b=[70] dtype=i8"),
    ],
)
@pytest.mark.sampled
def test_edge_tiles(chip, case):
    row = tiled(case, chip, config=SMALL_TILES)
    assert (row.status, row.checked) == ("ok", "final-ir"), row.message


@pytest.mark.parametrize("chip", ["a2a3-sim", full("a5-sim")])
def test_qwen3_runs_whole(chip):
    row = tiled("qwen3_decode case=small layers=2", chip)
    assert (row.status, row.checked, row.message) == ("ok", "final-ir", "")


@pytest.mark.parametrize("chip", ["a2a3-sim", "a5-sim"])
def test_off_multiplies_on_the_vector_cores(chip):
    off, builtin = ukbench.run(f"{MATMUL} transpose_b=true", target=chip, check_runs=2).rows
    assert [(x.status, x.checked) for x in (off, builtin)] == [("ok", "final-ir")] * 2
    assert (off.counts["cube calls"], any("mma" in name for name in off.ukernels_used)) == (
        0,
        False,
    )
    assert builtin.speedup.ratio == off.time_us / builtin.time_us


def test_a_launch_has_at_most_65535_programs(monkeypatch):
    monkeypatch.setattr(tracing, "_EFFORT", 1e4)
    row = tiled("add a=[70000,2] b=[2]")
    assert (row.status, row.plan[0]["programs"], row.plan[0]["launches"]) == ("ok", 70000, 2)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (MATMUL, "row * 70 + k", "row * 69 + k"),
        full(MATMUL, "(32, 70 - k)", "(32, 69 - k)"),
        full("bgemm tasks=4 T=16 L=1 Gk=2", "row * 2 + x_first", "row * 2 + x_first * 0"),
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
    assert (row.status, row.checked) == ("wrong", "final-ir")
    kernels = Path("out", row.folder).glob("kernels/*/kernel.mlir")
    assert any(wrong in path.read_text() for path in kernels)


@pytest.mark.parametrize(
    ("case", "level", "told"),
    [
        ("matmul M=37 N=48 K=64", "final-ir", "it reaches"),
        ("attention Sq=37 Sk=32 D=16", "tiling", "killed by SIG"),
    ],
)
def test_a_tile_that_leaves_its_buffer_fails_whatever_its_result(case, level, told, monkeypatch):
    render = graph.Kernel.mlir
    monkeypatch.setattr(graph.Kernel, "mlir", lambda x: render(x).replace("37 - row", "38 - row"))
    row = tiled(case, config=SMALL_TILES | {"check": level})
    assert (row.status, told in row.message) == ("run-error", True)


@pytest.mark.parametrize(("chip", "largest"), [("a2a3-sim", 2048), ("a5-sim", 1024)])
def test_a_side_that_the_library_cannot_stage_is_an_overflow(chip, largest):
    """a2a3's gives up double buffering (LocalMmad.cpp at 1.2.0), and A5's does not."""
    case, tile = "matmul M=16 N=2100 K=32 dtype=f16", {"tile_m": 16, "tile_k": 16}
    assert tiled(case, chip, config=tile | {"tile_n": largest}).status == "ok"
    row = tiled(case, chip, config=tile | {"tile_n": largest + 16})
    assert (row.status, "of L0A or L0B, which holds 65536" in row.message) == (
        "compile-error",
        True,
    )


def test_a_program_too_few_fails_the_check(monkeypatch):
    plan = compiler.plan_graph

    def short(*arguments):
        whole = plan(*arguments)
        launches = [dataclasses.replace(x, grid=(x.programs - 1,)) for x in whole.launches]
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
    cases += (
        " attention S=1001 D=128 causal=true mask=bool paged_attention case=Case3 B=1 qwen3_decode"
    )
    options = {"target": chip, "config": {"multi_buffer": True}, "compile_only": True}
    options["ukernels"] = "builtin"
    rows = ukbench.run(cases, out="out", **options).rows
    assert [(row.status, row.message) for row in rows] == [("compiled", "not run")] * 6
    assert rows[0].resources["L0C"].used == rows[0].resources["L0C"].capacity
