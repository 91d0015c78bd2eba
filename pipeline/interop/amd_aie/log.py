"""A line for each test, and the lines that iree-amd-aie's performance_summarizer.py looks for."""

import statistics
from collections.abc import Iterator

from ...results.rows import Row, Samples
from ...targets import find_target
from ...targets.aie.devices import DEVICES
from .catalogue import Test
from .results_file import times_of

_RULE = "-" * 60
_WORK = {"total_ops": "Total ops", "n_cols": "Number of columns", "n_rows": "Number of rows"}


def log_lines(test: Test, row: Row) -> Iterator[str]:
    """The summariser cannot mark a time as modelled or as the CPU's, so it gets only an NPU's."""
    remarks = [" ".join(row.message.split())] * (row.status != "ok")
    target = find_target(row.target)
    unused = [name for name in test.job.config if name not in {x.name for x in target.options}]
    if row.status == "ok" and target.runner.is_simulated and unused:
        remarks.append(f"simulated without its {' and '.join(unused)}")
    yield ": ".join(filter(None, [f"{row.status:<13} {test.name}", *remarks]))
    if test.is_timed and row.samples and row.target in DEVICES:
        yield from _benchmark_lines(test.name, row, row.samples)


def _benchmark_lines(name: str, row: Row, samples: Samples) -> Iterator[str]:
    times, calls = times_of(row, samples), [x for load in samples.device_us for x in load]
    figures = {
        "mean": times["time_mean"],
        "median": f"{statistics.median(calls):.1f}",
        "stddev": f"{statistics.pstdev(calls):.1f}",
    }
    yield f"Performance benchmark: {name}"
    yield _RULE
    yield from (f"{f'real_time_{x}':<18}{us:>12} us" for x, us in figures.items())
    if program := row.resources.get("program memory"):
        yield f"The largest program memory size is {program.used} bytes"
    yield from (f"{title} : {times[key]}" for key, title in _WORK.items() if key in times)
