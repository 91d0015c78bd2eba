"""Writes the results file that iree-amd-aie's performance_publish.py reads."""

import hashlib
import json
import statistics
from collections import Counter

from ...core.errors import UsageError
from ...core.ownership import Output
from ...results.file import Results
from ...results.rows import Row, Samples
from ...targets.aie.devices import DEVICES
from ...targets.aie.options import KERNEL, options_of
from ...workloads.cases import parse_case
from ...workloads.matmul import Matmul
from .names import UpstreamTest

SIGNATURE = rb'\{\s*"commit_hash":'


def has_npu_times(results: Results) -> bool:
    return any(row.target in DEVICES and row.samples for row in results.rows)


def write_upstream_results(results: Results, output: Output) -> int:
    """Returns the number of tests. The format cannot mark a time as modelled, so those stay out."""
    rows = [row for row in results.rows if row.target in DEVICES and row.op == Matmul.name]
    tests = [_entry(row, row.samples) for row in rows if row.samples]
    if not tests:
        raise UsageError(f"there is no time measured on {' or '.join(DEVICES)} to export")
    name, count = Counter(test["name"] for test in tests).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"{count} rows differ only in what iree-amd-aie's names leave out, and would all be "
            f"{name}; run them apart"
        )
    document = {
        "commit_hash": results.revision,
        "cpu": results.cpu_of(results.rows),
        "tests": tests,
    }
    output.write(json.dumps(document, indent=2).encode())
    return len(tests)


def _entry(row: Row, samples: Samples) -> dict[str, str]:
    """One test in iree-amd-aie's format, which stores numbers as strings."""
    test = UpstreamTest.of(parse_case(row.case), row.target, row.role, row.config)
    name = test.name(is_timed=True)
    # Another experiment must not join a tracked test's history.
    if unnamed := {**test.unnamed, **{key: x for key, x in row.config.items() if key == "mlir"}}:
        name += f"_{hashlib.sha256(json.dumps(unnamed).encode()).hexdigest()[:8]}"
    return {"name": name, **times_of(row, samples)}


def times_of(row: Row, samples: Samples) -> dict[str, str]:
    options = options_of(DEVICES[row.target], row.config)
    work = {
        "total_ops": str(row.flops * options.call_replication),
        "n_cols": str(options.cols),
        "n_rows": str(options.rows),
    }
    return {
        "time_mean": f"{statistics.fmean(x for load in samples.device_us for x in load):.1f}",
        "time_mean_unit": "us",
        **(work if options.measures == KERNEL else {}),
    }
