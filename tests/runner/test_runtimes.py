"""The two runtimes, their comparison, and the phases of a host total."""

import math
import re
import statistics
from pathlib import Path

import pytest

import ukbench
from support import QUICK, SMALL, command
from support.turns import record_turns
from ukbench.core.stats import paired_ratio
from ukbench.targets import TARGETS
from ukbench.workloads import OPS

GRAPH = "bgemm tasks=6 T=40 L=2 Gk=3"


def test_both_run_the_same_module_and_kernels_and_are_compared(capsys):
    options = "--ukernels off,custom --runtime prebuilt,streamed --loads 4 --loops 2 --phases"
    done = command(f"run {GRAPH} {options} --out out", capsys)
    rows = ukbench.load_results("out").rows
    assert (done.status, [row.runtime for row in rows]) == (0, ["prebuilt", "streamed"] * 2)
    for prebuilt, streamed in (rows[:2], rows[2:]):
        assert (prebuilt.build.replays_commands, streamed.build.replays_commands) == (True, False)
        assert prebuilt.build.dispatches == streamed.build.dispatches
        files = [
            {x.name: x.read_bytes() for x in folder.iterdir() if x.suffix in (".mlir", ".o")}
            for folder in (Path("out", row.folder) for row in (prebuilt, streamed))
        ]
        assert files[0] == files[1] != {}
        assert (prebuilt.vs_prebuilt, streamed.vs_prebuilt.pairs) == (None, 4)
        totals = paired_ratio(streamed.samples.host_total_us, prebuilt.samples.host_total_us)[0]
        ratios = {"device_wall": ukbench.speedup(prebuilt, streamed).ratio, "host_total": totals}
        for metric, ratio in ratios.items():
            change = getattr(streamed.vs_prebuilt, metric)
            assert change.percent == pytest.approx(100 * (ratio - 1))
            assert change.interval[0] <= change.percent <= change.interval[1]
    assert rows[3].speedup == ukbench.speedup(rows[3], over=rows[1])
    assert len(re.findall(r"against prebuilt: device wall [-+].*%.*host total", done.out)) == 2
    assert len(re.findall(r"upload .*, launch .*, wait .*, read back ", done.out)) == 4


def test_a_pair_is_timed_back_to_back_in_alternating_order(monkeypatch):
    turns = record_turns(monkeypatch)
    ukbench.run(SMALL, runtime="streamed,prebuilt", loads=4, loops=1)
    order = [[*Path(x.name).name.split("-"), "prebuilt"][1:3] for x in turns]
    pairs = list(zip(order[::2], order[1::2], strict=True))
    assert all(first[0] == second[0] and first != second for first, second in pairs)
    for variant in ("off", "builtin", "custom"):
        leaders = [first[1] for first, _ in pairs if first[0] == variant]
        assert leaders == ["streamed", "prebuilt"] * 2


def test_the_phases_add_up_to_the_host_total_and_two_of_them_to_the_device_wall():
    for row in ukbench.run(SMALL, ukernels="off", baselines=True, **QUICK).rows:
        samples = row.samples
        loads = zip(samples.host_phases_us, samples.host_total_us, samples.device_us, strict=True)
        for phases, total, calls in loads:
            assert min(phases.upload, phases.launch, phases.read_back) > 0 and phases.wait >= 0
            assert math.isclose(phases.launch + phases.wait, calls[-1])
            assert math.isclose(phases.upload + calls[-1] + phases.read_back, total)
        assert row.host_phases_us.wait == statistics.median(x.wait for x in samples.host_phases_us)


def test_a_prebuilt_row_says_if_iree_does_not_replay_it():
    flags = ["--iree-hal-indirect-command-buffers=false"]
    (row,) = ukbench.run(SMALL, ukernels="off", compile_flags=flags, check_only=True).rows
    assert (row.status, row.message) == ("ok", "IREE records its commands at each call")


def test_a_suite_names_runtimes_and_the_option_replaces_them(capsys):
    Path("tracked.toml").write_text(
        f'[suites.default]\ncases = ["{SMALL}"]\nvariants = ["off"]\n'
        'runtimes = ["prebuilt", "Streamed"]\n'
        f'[[known_failures]]\ncase = "{SMALL}"\nruntime = "streamed"\nerror = "none"\n'
    )
    assert command("list --rows", capsys).out == f"{SMALL}\n  cpu off\n  cpu off streamed\n"
    assert [job.runtime for job in ukbench.list_jobs(runtime="streamed")] == ["streamed"]
    assert [row.unexpected_pass for row in ukbench.run(check_only=True).rows] == [False, True]
    assert "Did you mean 'streamed'" in command("run --runtime stream", capsys).err


def test_coverage_follows_the_code(capsys, monkeypatch):
    def table():
        header, *lines = command("list --coverage", capsys).out.partition("\n\n")[0].splitlines()
        return re.split(r"  +", header), {line.split()[0]: line.split()[1:3] for line in lines}

    header, lines = table()
    assert header[:3] == ["op", "cpu prebuilt", "cpu streamed"]
    assert lines == {op: ["off,builtin,custom"] * 2 for op in OPS}
    monkeypatch.setattr(TARGETS["cpu"], "runtimes", ("prebuilt",))
    assert "cpu streamed" not in table()[0]
    (row,) = ukbench.run(GRAPH, ukernels="off", runtime="streamed", compile_only=True).rows
    assert (row.status, row.message) == ("unsupported", "cpu has no streamed runtime")
