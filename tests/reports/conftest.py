"""One run with a row of every kind, its comparison, and a history with a gap and a step."""

from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from support.records import made_up_results, made_up_row
from ukbench.gate.findings import Change, Comparison, Finding
from ukbench.history.series import History, Run, Series
from ukbench.matrix.identity import identity_of
from ukbench.reports.contents import Contents
from ukbench.reports.writing import write_reports
from ukbench.results.rows import LowerBound, Speedup

BASE = made_up_row(
    case="matmul M=8 N=8 K=8 dtype=f32",
    op="matmul",
    params={},
    target="cpu",
    variant="off",
    threads=2,
    config={},
    status="ok",
    checked="binary",
)


@pytest.fixture
def results():
    measured = replace(BASE, timing="measured", time_us=3000.0)
    faster = Speedup(ratio=2.0, interval=(1.9, 2.1), loads=4)
    bound = LowerBound(time_us=7.0, compute_us=None, memory_us=7.0)
    later = replace(BASE, case="fft N=8", op="fft", target="tpu9", checked=None)
    rows = [
        measured,
        replace(measured, variant="custom", time_us=1500.0, speedup=faster),
        replace(measured, variant="numpy", time_us=2000.0),
        replace(BASE, target="npu1-sim", checked="simulation", timing="modelled", time_us=40.0),
        replace(BASE, target="a5-sim", checked="tiling", lower_bound=bound),
        replace(later, status="compile-error", message="no such tile\nline 2", folder="rows/a b"),
        replace(later, variant="custom", status="unsupported", message="has no kernel"),
    ]
    return made_up_results(rows=rows, commit="c0ffee", created="2026-01-02T03:04:05Z", folder="out")


@pytest.fixture
def comparison(results):
    off, custom = map(identity_of, results.rows[:2])
    slower = Change(
        metric="device wall", verdict="slower", percent=12, interval=(9, 15), detectable_percent=4.5
    )
    findings = [
        Finding(row=off, outcome="same", method="identical"),
        Finding(row=custom, outcome="slower", changes=[slower], differences=["3 more dispatches"]),
        Finding(row=replace(off, case="bgemm B=2"), outcome="broken", message="tracked but absent"),
    ]
    return Comparison(findings=findings, base_commit="ba5e", new_created=results.created)


@pytest.fixture
def history(results):
    """Runs 10 to 14 are missing from the first series, which slows down at run 40."""
    runs = np.array([run for run in range(60) if not 10 <= run < 15])
    times = np.where(runs < 40, 1000.0, 1500.0) + np.random.default_rng(0).normal(0, 5, len(runs))
    custom, modelled, tiled = (identity_of(results.rows[place]) for place in (1, 3, 4))
    return History(
        [Run(f"commit{run:02}", "") for run in range(60)],
        [
            Series(custom, "a CPU", "measured", "time_us", runs, times),
            Series(modelled, "", "modelled", "time_us", np.arange(60), np.full(60, 40.0)),
            Series(tiled, "", None, "UB bytes", np.arange(60), np.full(60, 98304.0)),
        ],
    )


@pytest.fixture
def hostile():
    return (
        "=1+1 </script><script>document.title='run'</script><img src=x> \"' onclick=\"x <!-- ]]>"
        " a|b \\| `c` ``` @someone #1 [link](file:///x) ~~d~~ \x1b[31m\x00\ud800\n```\n# e &amp;"
    )


@pytest.fixture
def infested(results, comparison, history, hostile):
    """The same, with the hostile text wherever a name or a message goes."""
    names = dict.fromkeys(("case", "op", "target", "variant", "message", "folder"), hostile)
    row = replace(results.rows[5], **names, config={"form": hostile}, ukernels_used=[hostile])
    identity = identity_of(row)
    finding = Finding(row=identity, outcome="broken", message=hostile, differences=[hostile])
    stepped = history.series[0]
    return {
        "results": replace(results, rows=[row], commit=hostile, tools={hostile: hostile}),
        "comparison": replace(comparison, findings=[finding], notes=[hostile]),
        "history": History(
            [Run("</script>", "<img src=x>")] * len(history.runs),
            [Series(identity, hostile, None, hostile, stepped.runs, stepped.values)],
        ),
    }


@pytest.fixture
def written(results, comparison, history):
    """Writes the report with this suffix and gives its path."""

    def write(suffix, **changed):
        path = Path(f"report{suffix}").absolute()
        inputs = {"results": results, "comparison": comparison, "history": history, **changed}
        write_reports(Contents(**inputs), [path])
        return path

    return write
