"""Faults that only running the compiler's output can show. Each is planted in that output."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ukbench
from support import CHECKOUT, command, full, reproduce
from ukbench.targets.ascend import bisheng, tracing
from ukbench.targets.ascend.chips import A2A3, CHIPS
from ukbench.targets.ascend.hivm import vectors
from ukbench.targets.ascend.hivm.memory import Memory, Memref

CASE = "matmul M=40 N=40 K=100 dtype=f16 bias=row"
TILES = {"tile_m": 32, "tile_n": 32, "tile_k": 32}


def run(case=CASE, chip="a2a3-sim", **config):
    options = {"target": chip, "ukernels": "builtin", "check_runs": 2, "rebuild": True}
    return ukbench.run(case, config=TILES | config, out="out", **options).rows[0]


@pytest.fixture
def miscompile(monkeypatch, tmp_path):
    monkeypatch.setenv("UKBENCH_CACHE_DIR", str(tmp_path / "own cache"))

    def plant(pattern, replacement="", count=1):
        right = bisheng.Bisheng.compile

        def wrong(self, name, text, flags, steps):
            evidence = right(self, name, text, flags, steps)
            path = steps.folder / bisheng.KERNELS / name / bisheng.GENERIC_FILE
            changed, found = re.subn(pattern, replacement, path.read_text(), count=count)
            assert found
            path.write_text(changed)
            return evidence

        monkeypatch.setattr(bisheng.Bisheng, "compile", wrong)

    return plant


@pytest.mark.parametrize(
    ("pattern", "count", "status", "told"),
    [
        (
            r'"hivm.hir.\w+_flag".*PIPE_M>.*PIPE_FIX.*',
            2,
            "wrong",
            r"race: fixpipe_\w+ \(line \d+\) on cube FIX reads L0C\[0:4096\].* mma_tile_\w+ \(line",
        ),
        (r'"hivm.hir.wait_flag".*PIPE_MTE3.*', 1, "wrong", "a race|a flag is left set"),
        (
            r'"hivm.hir.set_flag".*PIPE_FIX.*',
            1,
            "wrong",
            "can never end: wait_flag .* event 0 from M",
        ),
        (
            r'"hivm.hir.sync_block_set".*',
            1,
            "run-error",
            "can never end: sync_block_wait .* vector 0",
        ),
    ],
)
def test_bad_synchronisation_is_named(pattern, count, status, told, miscompile):
    miscompile(pattern, count=count)
    row = run()
    assert (row.status, bool(re.search(told, row.message)), row.model) == (status, True, None), (
        row.message
    )


def test_buffers_that_overlap_give_a_wrong_result(miscompile):
    miscompile(r"value = 2048 : i64", "value = 1024 : i64", 0)
    assert "elements are wrong" in run().message


def test_a_sample_runs_the_edges_and_the_host_does_not_cover_for_them(
    miscompile, monkeypatch, capsys
):
    monkeypatch.setattr(tracing, "_EFFORT", 1)
    row = run("matmul M=200 N=200 K=32 dtype=f16")
    assert (row.status, row.message) == ("ok", "5 of its 49 programs ran from the final IR")
    for name in ("a.md", "a.xml"):
        command(f"report out -o {name}", capsys)
        assert row.message in Path(name).read_text()
    assert row.message in command("explain out", capsys).out
    miscompile(r'"func.call".*@fixpipe.*')
    assert "in [0:200, 0:200]" in run("matmul M=200 N=200 K=32 dtype=f16").message


def test_a_routine_with_no_handler_is_named_and_the_tiling_is_checked(miscompile):
    miscompile("callee = @vadd_2d_float", "callee = @vnew_2d_float")
    row = run()
    assert (row.status, row.checked, row.time_us) == ("ok", "tiling", None)
    assert row.message == "only its tiling is checked: ukbench has no handler for vnew_2d_float"


@pytest.mark.parametrize("chip", ["a2a3-sim", full("a5-sim")])
def test_the_compilers_own_bug_is_pinned(chip):
    rows = ukbench.run(suite="ascend-bugs", target=chip, out="out").rows
    assert ({row.status for row in rows}, "can never end" in rows[0].message) == (
        {"known-failure"},
        True,
    )
    assert "waits for the unit flag" in reproduce(rows[0]).stdout


@pytest.mark.parametrize("effort", [1, full(tracing._EFFORT)])
def test_a_hang_in_one_short_sequence_among_many_is_found(effort, monkeypatch):
    monkeypatch.setattr(tracing, "_EFFORT", effort)
    row = run("paged_attention H=1 D=16 P=16 lengths=[40,5,40,40,40] cut=unroll", sync="unit-flags")
    assert (row.status, "a wait can never end" in row.message) == ("wrong", True)


@pytest.mark.parametrize(
    ("pattern", "replacement", "told"),
    [
        ("value = 2048 : i64", "value = 2050 : i64", "2050, is not a multiple of 32"),
        ("callee = @nd2nz_half", "callee = @nd2nz_float", "none of its operands is f32"),
        (r"static_flag_id = \d+", "static_flag_id = 99", "there is no flag 99"),
    ],
)
def test_what_the_library_would_misread_is_a_fault(pattern, replacement, told, miscompile):
    miscompile(pattern, replacement, 0)
    assert told in run().message


def test_a_reduction_writes_its_temporary_whatever_size_that_is_given():
    ub, f32 = Memory("UB", 1 << 16), np.dtype("f4")
    source, temporary = Memref.dense(ub, 0, (8, 19, 60), f32), Memref.dense(ub, 0, (0,), f32)
    # Half of 16 rows, for each of 8, in whole blocks.
    assert vectors._folded_into(temporary, source, "ara").sizes == (8 * 8 * 64,)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r'"hivm_regbaseintrins.intr.hivm.vstas".*', ""),
        full(
            r'(%\d+ = "(\S+)vmul.s.x"\(%\d+, %\d+, )(%\d+)',
            r'%no = "\2pxor.z"(\3, \3, \3) : ()\n\1%no',
        ),
    ],
)
def test_a_store_left_unflushed_and_a_wrong_mask_are_wrong_on_a5(pattern, replacement, miscompile):
    miscompile(pattern, replacement, 0)
    case = "matmul M=4 N=32 K=64 dtype=i8 transpose_a=true transpose_b=true"
    (row,) = ukbench.run(case, target="a5-sim", ukernels="off", out="out").rows
    assert "elements are wrong" in row.message


def test_a_kernel_that_loops_over_programs_raises_no_alarm():
    row = run("bgemm tasks=64 T=16 L=1", bisheng_flags=["--enable-auto-blockify-loop"])
    assert (row.status, row.checked, "loop over programs" in row.message) == ("ok", "tiling", True)


@pytest.mark.full
def test_a5_takes_a_head_that_fills_part_of_a_tile_and_a_transposed_vector_product():
    cases = {"qwen3_decode case=small D=80 B=1": "builtin", f"{CASE} transpose_a=true": "off"}
    for case, variant in cases.items():
        (row,) = ukbench.run(case, target="a5-sim", ukernels=variant, out="out").rows
        assert (row.status, row.checked) == ("ok", "final-ir"), row.message


def test_the_model_tells_options_apart_and_draws_its_pipes(capsys):
    case = "matmul M=64 N=64 K=256 dtype=f16"
    configs = ({"tile_k": 64}, {"tile_m": 64}, {"sync": "unit-flags"}, {})
    rows = [run(case, **each) for each in configs]
    assert len({row.time_us for row in rows}) == len(rows)
    model = rows[-1].model
    assert (rows[-1].timing, model.is_validated) == ("modelled", False)
    # Eight steps, each of two tiles of 32 x 32, at pto-isa's 135 GiB/s.
    assert next(iter(model.pipes_us.items())) == ("cube MTE2", pytest.approx(32768e6 / 135 / 2**30))
    assert rows[-1].lower_bound.time_us < max(model.pipes_us.values()) < model.total_us
    command("report out -o page.html", capsys)
    assert re.search(
        r'class="timeline".*cube MTE2</text>\s*<path d="M96 ', Path("page.html").read_text(), re.S
    )


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(CHECKOUT / "benchmarks/ascend_mutants.py"))


@pytest.mark.parametrize(
    ("chip", "place"), [(A2A3, 1), *(full(x, y) for x in CHIPS for y in (0, 2, 3, 4))]
)
def test_every_mutant_is_caught_or_shown_to_be_harmless(chip, place, script):
    counts = script["count_mutants"](*script["CASES"][place], chip)
    assert {verdict for _, verdict in counts} <= {"caught", "redundant"}
    assert sum(count for (_, verdict), count in counts.items() if verdict == "caught") > 3


views = st.tuples(
    st.integers(0, 40), st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), max_size=3)
)


@given(views, views)
def test_two_memrefs_overlap_if_they_share_a_byte(one, other):
    memory = Memory("UB", 400, np.zeros(400, np.uint8))
    a, b = (
        Memref(
            memory, 0, offset, (*(x for x, _ in axes),), (*(y for _, y in axes),), np.dtype("i2")
        )
        for offset, axes in (one, other)
    )
    a.write(1)
    assert a.overlaps(b) == b.read().any()
