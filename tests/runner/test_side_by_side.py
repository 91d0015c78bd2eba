"""Configs, flags and builds as the columns of one run, and sweeps."""

import csv
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import ukbench
from support import OTHER_IREE, QUICK, SMALL, command
from ukbench.process.host import choose_cpus
from ukbench.reports.sweeps import draw_sweeps
from ukbench.toolchain.iree import bundled_toolchain

FAST = "--loads 3 --loops 2 --check-runs 2 --out out"


def test_values_of_an_option_are_columns_over_the_one_that_is_named(capsys):
    line = f"run {SMALL} count=3 --ukernels off,custom --config data_tiling=true,auto {FAST}"
    status, out, _ = command(f"{line} --over auto", capsys)
    rows = {(x.variant, *x.config.values()): x for x in ukbench.load_results("out").rows}
    assert status == 0
    for variant in ("off", "custom"):
        assert rows[variant,].speedup is None
        assert rows[variant, True].speedup == ukbench.speedup(rows[variant, True], rows[variant,])
    assert re.search(r"geometric mean +wins +losses +ties\n +off data_tiling=true +[\d.]+x", out)
    assert "Total on cpu: off data_tiling=true" in out
    assert max(map(len, out.splitlines())) <= 100
    status, _, err = command(f"{line} --over fastest", capsys)
    assert (status, "custom, data_tiling=auto" in err or "data_tiling=true" in err) == (2, True)


def test_sets_of_flags_are_held_against_the_first():
    sets = ["", "--iree-opt-level=O1 --iree-llvmcpu-enable-ukernels=none"]
    plain, other = ukbench.run(SMALL, ukernels="off", flag_sets=sets, out="out", **QUICK).rows
    assert (plain.speedup, other.speedup) == (None, ukbench.speedup(other, plain))
    assert other.build.flags[-2:] == sets[1].split()


def test_named_builds_each_compile_and_run_their_own_rows():
    builds = {"old": OTHER_IREE, "new": Path("new-build")}
    builds["new"].mkdir()
    for tool in ("iree-compile", "iree-run-module", "iree-benchmark-module"):
        own = bundled_toolchain()
        (builds["new"] / tool).symlink_to(
            own.compiler if tool == "iree-compile" else own.tool(tool)
        )
    options = {"ukernels": "off", "check_runs": 2, "out": "out", **QUICK}
    old, new = ukbench.run(SMALL, iree_dir=builds, over="new", **options).rows
    assert [x.iree["version"][:4] for x in (old, new)] == ["3.12", "3.14"]
    assert (old.speedup, new.speedup) == (ukbench.speedup(old, new), None)
    again = ukbench.compare("out", "out", retime_identical=True, budget=0.01, threshold=900)
    assert [x.method for x in again.findings] == ["re-timed"] * 2


@pytest.mark.parametrize(
    ("case", "sizes"),
    [
        ("M=1:16:x2 N=8 K=8", [(m, 8) for m in (1, 2, 4, 8, 16)]),
        ("M=4 N=64:200:64 K=8", [(4, n) for n in (64, 128, 192)]),
        ("M=N=K=8,16", [(8, 8), (16, 16)]),
        ("M=64,128 N=8 K=8", [(64, 8), (128, 8)]),
    ],
)
def test_ranges_and_ties(case, sizes):
    jobs = ukbench.list_jobs(f"matmul {case}", ukernels="off")
    assert [(job.case.params["M"], job.case.params["N"]) for job in jobs] == sizes


def test_a_huge_sweep_is_refused_with_its_count():
    with pytest.raises(ukbench.UsageError, match="1000000000000 cases"):
        ukbench.list_jobs("matmul M=1:1000000:1 N=1:1000000:1 K=8")


def test_a_sweep_is_plotted_with_its_cliffs_and_has_a_column_for_each_parameter(capsys):
    command(f"run matmul M=8:32:x2 N=8 K=8 name=up --ukernels off {FAST} --reports", capsys)
    with Path("out/report.csv").open() as file:
        lines = [(x["M"], x["dtype"], x["name"]) for x in csv.DictReader(file)]
    assert lines == [(m, "f32", "up") for m in ("8", "16", "32")]
    assert "GFLOP/s against M" in Path("out/report.html").read_text()
    results = ukbench.load_results("out")

    def steady(row, rate, **sizes):
        samples = replace(row.samples, device_us=[[row.time_us]] * 3)
        return replace(row, gflops=rate, samples=samples, params=row.params | sizes)

    rows = [steady(row, rate) for row, rate in zip(results.rows, (10, 9, 5), strict=True)]
    (lines,) = draw_sweeps(replace(results, rows=rows))
    assert [point.is_cliff for point in lines.series["off"]] == [False, False, True]
    (heat,) = draw_sweeps(replace(results, rows=rows + [steady(x, 9, N=16) for x in rows]))
    assert [[cell.is_cliff for cell in cells] for cells in heat.rows.values()][2] == [True, False]
    layers = [steady(x, 9, N=n, K=k) for n, k in ((8, 8), (24, 8), (8, 24)) for x in rows]
    assert [len(x.series["off"]) for x in draw_sweeps(replace(results, rows=layers))] == [3] * 3
    cases = [ukbench.parse_case(f"attention H=8 Hkv={n} S=8 D=8") for n in (2, 4, 8)]
    heads = [replace(rows[0], case=x.id, op=x.op, params=dict(x.params)) for x in cases]
    (lines,) = draw_sweeps(replace(results, rows=heads))
    assert [text for _, text in lines.across] == ["2", "4", "8"]


def test_a_run_as_a_plain_table_and_as_a_series(capsys):
    command(f"run {SMALL} --ukernels off,custom {FAST} --history history", capsys)
    off, custom = ukbench.load_results("out").rows
    command("report out --format table -o table.md", capsys)
    title, _, _, _, *lines = Path("table.md").read_text().splitlines()
    assert "IREE: `3.14" in title
    assert [float(x.split("|")[4]) for x in lines] == pytest.approx(
        [off.gflops, custom.gflops], 0.01
    )
    printed = command("history show --history history -k 'custom M=24' --format csv", capsys).out
    values = [float(x["value"]) for x in csv.DictReader(printed.splitlines())]
    assert values == pytest.approx([custom.time_us], 1e-3)


@pytest.mark.skipif(len(choose_cpus(None)) < 2, reason="it needs two CPUs")
def test_thread_counts_are_columns_for_the_baselines_too(capsys):
    line = f"run {SMALL} --ukernels custom --threads 1:2 --baselines --over threads=1"
    status, out, _ = command(f"{line} --loads 2 --no-roofline --out out", capsys)
    rows = ukbench.load_results("out").rows
    assert (status, "on 1 and 2 threads" in out) == (0, True), out
    assert {(x.variant, x.threads, bool(x.speedup)) for x in rows} == {
        (x.variant, count, count == 2) for x in rows for count in (1, 2)
    }


def test_what_tune_searches_can_be_set_by_hand():
    config = {"kernel": "packed,dots", "block_k": "16:16"}
    packed, dots = ukbench.run(
        "matmul M=8 N=64 K=256", ukernels="custom", config=config, check_only=True, out="out"
    ).rows
    (built,) = packed.build.kernel_parameters.values()
    assert (packed.status, built["kernel"], built["block_k"]) == ("ok", "packed", 16)
    assert "built with kernel=packed" in packed.message
    assert (dots.status, "try kernel=rows or kernel=packed" in dots.message) == (
        "unsupported",
        True,
    ), dots.message
