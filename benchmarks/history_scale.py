"""Measures adding to, loading and searching a long history, for docs/figures.md.

    .venv/bin/python benchmarks/history_scale.py [--runs 1000 10000]

Each run has 200 rows with two times each, 3% noise, and one 20% step in every tenth row. There is a
run every ten minutes. The largest history takes about 600 MB in the temporary folder.
"""

import argparse
import datetime
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

# Loaded now, so that the first search is not charged for SciPy's import.
import ukbench.history.change_points  # noqa: F401
from ukbench.history.steps import find_steps
from ukbench.history.store import load_history, store_run
from ukbench.results.file import Results
from ukbench.results.rows import Row

T = TypeVar("T")
ROWS, STEP_AT = 200, 500
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)


def synthetic_run(place: int) -> Results:
    times = 1000 * np.random.default_rng(place).lognormal(0, 0.03, (ROWS, 2))
    times[::10] *= 1.2 if place >= STEP_AT else 1
    rows = [
        Row(
            case=f"matmul M={64 * (index + 1)} N=512 K=512 dtype=bf16",
            op="matmul",
            params={},
            target="cpu",
            variant="custom",
            runtime="prebuilt",
            threads=2,
            cache="warm",
            config={},
            status="ok",
            timing="measured",
            time_us=device,
            host_total_us=host,
        )
        for index, (device, host) in enumerate(times.tolist())
    ]
    created = (START + datetime.timedelta(minutes=10 * place)).isoformat()
    machine = {"cpu": "Example CPU", "features": ["avx2"], "logical_cpus": 2}
    return Results(
        created=created,
        commit=f"{place:040x}",
        complete=True,
        machine=machine,
        tools={},
        settings={},
        runtime={},
        matrix=None,
        suites=[],
        shard=None,
        rows=rows,
    )


def timed(work: Callable[[], T]) -> tuple[T, str]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 10_000])
    sizes = sorted(parser.parse_args().runs)
    print("| Runs | Add | Load | Find steps | Steps found | Files |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, size_bytes = Path(scratch), 0
        adding: list[float] = []
        for size in sizes:
            for place in range(len(adding), size):
                results = synthetic_run(place)
                start = time.perf_counter()
                file, _ = store_run(results, folder)
                adding.append(time.perf_counter() - start)
                size_bytes += file.stat().st_size
            history, loading = timed(partial(load_history, folder, print))
            steps, finding = timed(partial(find_steps, history))
            print(
                f"| {size:,} | {statistics.median(adding[-100:]) * 1e3:.1f} ms"
                f" | {loading} | {finding}"
                f" | {len(steps)} | {size_bytes / 1e6:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
