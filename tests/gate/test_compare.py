"""Comparisons of real runs. No verdict here rests on a quiet machine."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, OTHER_IREE, QUICK, SMALL, command, stand_in_toolchain
from ukbench.executors import WorkerExecutor
from ukbench.gate.retiming import Retimer

OTHER = "matmul M=16 N=16 K=16 dtype=f32"
MATRIX = f'[suites.default]\nvariants = ["off", "custom"]\ncases = ["{SMALL}", "{OTHER}"]\n'


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    (folder / "tracked.toml").write_text(MATRIX)
    ukbench.run(matrix=folder / "tracked.toml", out=folder / "run", loads=4, loops=2, warmup=1)
    return folder / "run"


@pytest.fixture
def runs(stored):
    """Two copies of one run, and a function that edits the newer."""
    Path("tracked.toml").write_text(MATRIX)
    for name in ("base", "new"):
        shutil.copytree(stored, name)

    def edit(change, name="new"):
        results = json.loads(Path(name, "results.json").read_text())
        results["matrix"] = None
        change(results)
        Path(name, "results.json").write_text(json.dumps(results))

    edit(lambda _: None)
    return edit


def outcomes(**options):
    comparison = ukbench.compare("base", "new", **options)
    return comparison.exit_status(), [(x.outcome, x.message) for x in comparison.findings]


def test_an_identical_binary_is_never_blamed(runs, monkeypatch, capsys):
    """https://github.com/NVIDIA/warp/issues/1142"""
    runs(lambda x: [row.update(time_us=1.3 * row["time_us"]) for row in x["rows"]])
    monkeypatch.setattr(Retimer, "retime", None)
    status, out, _ = command("compare base new", capsys)
    assert (status, "4 same. 4 had the same binary" in out) == (0, True)
    assert {
        x["method"] for x in json.loads(Path("new/comparison.json").read_text())["findings"]
    } == {"identical"}


def test_a_real_slowdown_is_confirmed_and_explained(capsys):
    with_delay = runpy.run_path(str(CHECKOUT / "benchmarks/planted_slowdown.py"))["with_delay"]
    (row,) = ukbench.run(SMALL, ukernels="custom", out="base", **QUICK).rows
    Path("m.mlir").write_text(
        with_delay(Path("base", row.folder, "source.mlir").read_text(), 20000)
    )
    ukbench.run(SMALL, ukernels="custom", mlir="m.mlir", out="new", **QUICK)
    status, out, _ = command("compare base new", capsys)
    assert (status, out.splitlines()[0]) == (3, "The gate fails: 1 row is slower.")
    assert "dispatches: 1 -> 2" in out
    (finding,) = ukbench.compare("new", "base").findings
    assert (finding.outcome, finding.method) == ("faster", "re-timed")
    assert [change.metric for change in finding.changes] == ["device wall", "host total"]

    # Stored times that cannot be confirmed prove nothing.
    next(Path("new").rglob("module.vmfb")).write_bytes(b"other")
    status, [(outcome, message)] = outcomes()
    assert (status, outcome, "is not the binary that was timed" in message) == (
        2,
        "undecided",
        True,
    )


def test_flags_and_tile_sizes_explain_a_difference():
    for name, config in (("base", {}), ("new", {"flags": "--iree-opt-data-tiling=true"})):
        ukbench.run(SMALL, ukernels="off", config=config, out=name, **QUICK)
    (finding,) = ukbench.compare("base", "new", budget=0.01, threshold=900).findings
    assert "flags added: --iree-opt-data-tiling=true" in finding.differences
    assert {"tile sizes gone", "code bytes", "dispatches"} <= {
        x.partition(":")[0] for x in finding.differences
    }


def test_each_side_runs_on_its_own_runtime_until_that_is_gone():
    log = Path("calls").absolute()
    build = stand_in_toolchain(Path("build"), benchmark_module=f"echo >> {log}")
    options = {"ukernels": "off", "check_runs": 2, **QUICK}
    ukbench.run(SMALL, iree_dir=build, out="base", **options)
    ukbench.run(SMALL, iree_dir=OTHER_IREE, out="new", **options)
    log.unlink()
    comparison = ukbench.compare("base", "new", budget=0.01, threshold=900)
    (finding,) = comparison.findings
    assert (finding.method, comparison.notes) == ("re-timed", [])
    assert log.read_text().count("\n") > finding.changes[0].loads >= 4
    assert any(each.startswith("iree-compile: 3.14") for each in finding.differences)
    shutil.rmtree(build)
    assert "the base run's runtime is gone" in ukbench.compare("base", "new", budget=0.01).notes[0]


def last(**fields):
    return lambda results: results["rows"][-1].update(fields)


@pytest.mark.parametrize(
    ("change", "status", "outcome", "told"),
    [
        (last(status="wrong", message="off by one"), 1, "broken", "now wrong: off by one"),
        (last(status="compile-error"), 1, "broken", "now compile-error"),
        (last(status="unsupported"), 1, "broken", "now unsupported"),
        (last(ukernels_used=[], ukernel_kind=None), 1, "broken", "lost its ukernel"),
        (last(ukernel_kind="fallback"), 1, "broken", "lost its ukernel"),
        (lambda x: x["rows"].pop(), 1, "broken", "still tracked, but absent"),
        (last(status="known-failure"), 0, "not compared", "now known-failure"),
        (last(run_flags=["--other"]), 0, "undecided", "only its run flags differ"),
        (last(threads=63), 0, "not compared", "different thread counts"),
        (last(timing="modelled"), 0, "not compared", "kinds of timing: measured and modelled"),
        (lambda x: x["machine"].update(cpu="Another"), 2, "not compared", "different machines"),
        (lambda x: x["rows"].append(x["rows"][0] | {"variant": "builtin"}), 0, "new", ""),
    ],
)
def test_what_became_of_a_row(change, status, outcome, told, runs):
    runs(change)
    found, [(first, message), *_] = outcomes()
    assert (found, first, told in message) == (status, outcome, True), message


def test_simulated_rows_do_not_hide_that_nothing_real_was_compared(runs):
    def add_simulated(results):
        results["rows"].append(results["rows"][0] | {"target": "npu1-sim", "timing": "modelled"})

    runs(add_simulated, "base")
    runs(lambda x: (add_simulated(x), x["machine"].update(cpu="Another")))
    status, found = outcomes()
    assert (status, found[-1]) == (2, ("same", ""))


def test_real_rows_that_were_all_renamed_are_not_hidden_by_a_simulated_one(runs):
    Path("tracked.toml").write_text("")
    simulated = {"target": "npu1-sim", "timing": "modelled"}
    for name in ("base", "new"):
        runs(lambda x: x["rows"].append(x["rows"][0] | simulated), name)
    runs(lambda x: [row.update(variant=f"my-{row['variant']}") for row in x["rows"][:-1]])
    assert outcomes()[0] == 2


def test_the_repair_of_a_broken_base_passes(runs):
    runs(lambda x: [row.update(status="compile-error") for row in x["rows"]], "base")
    assert outcomes() == (0, [("new", "was compile-error, and is repaired")] * 4)


def test_a_matrix_that_is_gone_is_asked_for(runs):
    runs(lambda x: x.update(matrix="/gone/tracked.toml"))
    with pytest.raises(ukbench.UsageError, match="name it with --matrix"):
        outcomes()


def test_a_run_that_cannot_be_compared_or_resumed_keeps_its_reports(runs, capsys):
    runs(lambda x: x.update(shard="1/2"), "base")
    line = "run -k M=16 --check-only --out out --reports --history history"
    assert command(f"{line} --base base", capsys).status == 2
    assert command(f"{line} --resume --seed 1", capsys).status == 2
    assert Path("out/report.html").exists()
    assert any(Path("history").rglob("*.json"))


def test_an_unfinished_run_is_not_taken_for_a_changed_matrix(runs):
    Path("tracked.toml").write_text("")
    runs(lambda x: x.update(rows=x["rows"][:3], complete=False), "base")
    assert outcomes()[1][0] == (
        "not compared",
        "the base run stopped before it, or did not have it",
    )
    runs(lambda x: x.update(rows=x["rows"][:2], complete=False))
    assert outcomes()[1][0] == ("broken", "never reached")


@pytest.mark.parametrize(("side", "outcome"), [("new", "broken"), ("base", "undecided")])
def test_a_crash_while_re_timing_is_blamed_on_its_own_side(side, outcome, runs, monkeypatch):
    runs(lambda x: x["rows"][-1]["build"].update(timing_binary_sha256="other"))
    turns = WorkerExecutor.turns

    def crash(executor, *rest):
        if executor._loader.args[0].binary.is_relative_to(Path(side).absolute()):
            raise ukbench.RowError("run-error", "killed by SIGSEGV")
        return (yield from turns(executor, *rest))

    monkeypatch.setattr(WorkerExecutor, "turns", crash)
    finding, *rest = ukbench.compare("base", "new").findings
    assert (finding.outcome, "SIGSEGV" in finding.message) == (outcome, True)
    assert [each.method for each in rest] == ["identical"] * 3
    assert outcomes()[0] == {"new": 1, "base": 2}[side]


def test_changed_rows_that_cannot_be_timed_again_do_not_pass(runs, capsys):
    runs(lambda x: x["rows"][-1]["build"].update(timing_binary_sha256="other"))
    shutil.rmtree("base/rows")
    status, out, _ = command("compare base new", capsys)
    assert (status, out.splitlines()[1].endswith("module.vmfb is missing")) == (2, True), out


def test_one_changed_row_that_cannot_be_timed_again_is_not_hidden_by_another(runs):
    runs(lambda x: [row["build"].update(timing_binary_sha256="other") for row in x["rows"][2:]])
    shutil.rmtree(Path("base", ukbench.load_results("base").rows[-1].folder))
    assert outcomes(budget=0.01, threshold=900)[0] == 2


def test_rows_that_differ_only_in_their_run_flags_were_not_compared(runs):
    runs(lambda x: [row.update(run_flags=["--other"]) for row in x["rows"]])
    assert outcomes()[0] == 2


def test_a_rule_for_a_suite_that_did_not_run_is_no_fault(runs):
    other = '[suites.other]\ncases = ["attention S=16 D=8"]\n'
    rule = '[[rules]]\nmatch = "attention S=16"\nvariant = "on"\nmin_speedup = 9\n'
    Path("tracked.toml").write_text(MATRIX + other + rule)
    assert outcomes()[0] == 0


def test_stalled_loads_do_not_lift_a_row_over_its_floor(runs):
    def custom_is_slower_but_off_stalled(results):
        times = {"off": [10.0, 170.0, 10.1] * 4, "custom": [15.0, 15.2, 14.9] * 4}
        for row in results["rows"]:
            row["samples"]["device_us"] = [[each] for each in times[row["variant"]]]

    runs(custom_is_slower_but_off_stalled)
    Path("tracked.toml").write_text(f"{MATRIX}[[rules]]\nmin_speedup = 1\n")
    status, [(_, message), *_] = outcomes()
    assert (status, message.startswith("it is 0.67")) == (3, True), message


def test_a_row_removed_from_the_matrix_passes_and_is_listed(runs):
    runs(lambda x: x.update(rows=x["rows"][:2]))
    Path("tracked.toml").write_text(MATRIX.replace(f', "{OTHER}"', ""))
    assert outcomes() == (0, [("removed", "")] * 2 + [("same", "")] * 2)


@pytest.mark.parametrize(("role", "outcome"), [("custom", "same"), ("baseline", "not compared")])
def test_a_variant_is_gated_by_its_role_and_not_by_its_name(role, outcome, runs):
    def rename(results):
        for row in results["rows"]:
            row |= {"variant": "mine", "role": role} if row["variant"] == "custom" else {}

    runs(rename, "base")
    runs(rename)
    found = ukbench.compare("base", "new").findings
    assert [x.outcome for x in found if x.row.variant == "mine"] == [outcome] * 2


@pytest.mark.parametrize(
    ("rule", "status", "told"),
    [
        ('variant = "custom"\nmin_speedup = 3', 3, "against off, and the floor is 3x"),
        ('variant = "custom"\nmin_speedup = 1.5', 0, ""),
        ('match = "matmul M=16,999"\nmin_speedup = 3', 3, "the floor is 3x"),
        ('match = "M = 16 transpose_b=false"\nmin_speedup = 3', 3, "the floor is 3x"),
        ('min_speedup = 1\nover = "numpy"', 1, "against numpy, which has no time"),
        ("min_percent_of_peak = 50\npeak_gflops = 1e6", 3, "of peak, and the floor is 50%"),
        ("min_percent_of_peak = 1\npeak_gflops = 0.001", 0, ""),
        ('require = ["host_total_us"]', 0, ""),
        ('match = "M=16"\nrequire = ["UB bytes"]', 1, "it has no UB bytes"),
    ],
)
def test_rules(rule, status, told, runs):
    def custom_is_twice_as_fast(results):
        for row in results["rows"]:
            row["samples"]["device_us"] = [[{"off": 20.0, "custom": 10.0}[row["variant"]]]] * 4

    runs(custom_is_twice_as_fast)
    Path("tracked.toml").write_text(f"{MATRIX}\n[[rules]]\n{rule}\n")
    found, [(_, message), *_] = outcomes()
    assert (found, told in message) == (status, True), message


def test_the_last_rule_that_matches_sets_the_threshold(runs, monkeypatch):
    rules = '[[rules]]\nthreshold_percent = 8\n[[rules]]\nmatch = "M=16"\nthreshold_percent = 20\n'
    Path("tracked.toml").write_text(MATRIX + rules)
    judges = []

    def spy(_retimer, _sides, _toolchains, judge):
        judges.append((judge.threshold_percent, judge.tests))
        raise ukbench.RowError("unavailable", "not now")

    monkeypatch.setattr(Retimer, "retime", spy)
    outcomes(retime_identical=True)
    assert judges == [(8, 8)] * 2 + [(20, 8)] * 2


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        (
            "threshold_percent = \"__import__('os')\"",
            "tracked.toml:6: rules[0].threshold_percent: must be a number",
        ),
        ("peak_gflops = 50", "needs a min_percent_of_peak"),
        ('min_speedup = 1\nover = "numpyy"', "must be a variant or a baseline"),
        ('match = "matmull"\nmin_speedup = 9', "rules[0]: the rule for 'matmull' matches no"),
        ('variant = "builtin"\nmin_speedup = 9', "'builtin' matches nothing"),
        ('match = "bf16"', "asks for nothing"),
        ("treshold_percent = 5", "Did you mean 'threshold_percent'?"),
    ],
)
def test_a_bad_rule_exits_2(rule, told, runs, capsys):
    Path("tracked.toml").write_text(f"{MATRIX}\n[[rules]]\n{rule}\n")
    status, _, err = command("compare base new", capsys)
    assert (status, told in err) == (2, True), err


def test_a_modelled_time_never_fails_the_gate():
    ukbench.run("matmul M=64 N=64 K=64 dtype=bf16", target="npu1-sim", ukernels="off", out="base")
    shutil.copytree("base", "new")
    assert outcomes() == (0, [("same", "")])
    results = json.loads(Path("new/results.json").read_text())
    results["rows"][0]["time_us"] *= 2
    Path("new/results.json").write_text(json.dumps(results))
    assert outcomes()[1][0][0] == "undecided"


def test_the_ci_script_runs_compares_keeps_and_reports_in_one_call(runs):
    line = [sys.executable, CHECKOUT / "build_tools/ci/run.py", "--matrix=tracked.toml"]
    line += ["--suite=default", "--loads=2", "--out=new", "--history=history", "--base=base"]
    assert subprocess.run(line, check=False, capture_output=True).returncode == 0
    assert len(list(Path("history").rglob("*.json*"))) == 1
    assert {path.suffix for path in Path("new").glob("report.*")} == {
        ".html",
        ".md",
        ".csv",
        ".xml",
    }
    finished = subprocess.run([*line, "-k", "M=16"], check=False, capture_output=True, text=True)
    assert finished.returncode == 1
    for name in ("report.md", "report.csv"):
        assert "still tracked, but absent" in Path("new", name).read_text()
    assert (
        subprocess.run([*line, "--base=nowhere"], check=False, capture_output=True).returncode == 2
    )
