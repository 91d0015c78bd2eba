"""Writes the rates of `stream` as a line of SuperBench's results-summary.jsonl."""

import json

from ..core.errors import UsageError
from ..core.ownership import Output
from ..matrix.identity import identity_of
from ..results.file import Results
from ..results.rows import FAILURES, Row
from ..targets import find_target
from ..targets.cuda.target import DEFAULT_BLOCK
from ..workloads.stream import Stream

SIGNATURE = rb'\{"node": [^\n]*-stream:'
_TYPES = {"f32": "float", "f64": "double"}
# What SuperBench gives for a device whose theoretical peak is unknown, as a CPU's is to us.
_NO_RATIO = -1


def metric_name(row: Row) -> str:
    """A CPU has no blocks, so the threads stand in their place."""
    block = row.config.get("block", DEFAULT_BLOCK) if row.device else row.threads
    kernel, size, dtype = (row.params[name] for name in ("kernel", "size", "dtype"))
    return f"STREAM_{kernel.upper()}_{_TYPES[dtype]}_buffer_{size}_block_{block}"


def _benchmark(row: Row) -> str:
    is_usual = row.cache == find_target(row.target).runner.default_cache
    device = "gpu" if row.device else row.target
    return f"{device}-stream:{row.variant}{'' if is_usual else f'-{row.cache}'}"


def write_superbench_results(results: Results, output: Output) -> int:
    """Returns the number of rows."""
    rows = [row for row in results.rows if row.op == Stream.name and row.timing == "measured"]
    if not rows:
        raise UsageError("there is no measured row of stream to export")
    metrics: dict[str, object] = {}
    for row in rows:
        benchmark = _benchmark(row)
        name = f"{benchmark}/{metric_name(row)}"
        if f"{name}_bw" in metrics:
            raise UsageError(f"{identity_of(row)} would not be the only {name}; run them apart")
        metrics |= {
            f"{benchmark}/return_code": 0,
            f"{name}_bw": row.gbs,
            f"{name}_ratio": round(row.percent_of_peak or _NO_RATIO, 2),
        }
    failed = (row for row in results.rows if row.op == Stream.name and row.status in FAILURES)
    metrics |= {f"{_benchmark(row)}/return_code": 1 for row in failed}
    line = json.dumps({"node": results.cpu_of(rows), **metrics})
    output.write(f"{line}\n".encode())
    return len(rows)
