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
from ...workloads.cases import parse_case
from .names import UpstreamTest

SIGNATURE = rb'\{\s*"commit_hash":'


def has_npu_times(results: Results) -> bool:
    return any(row.target in DEVICES and row.samples for row in results.rows)


def write_upstream_results(results: Results, output: Output) -> int:
    """Returns the number of tests. The format cannot mark a time as modelled, so those stay out."""
    tests = [_entry(x, x.samples) for x in results.rows if x.target in DEVICES and x.samples]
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
    return {
        "name": name,
        "time_mean": f"{statistics.fmean(x for load in samples.device_us for x in load):.1f}",
        "time_mean_unit": "us",
        "total_ops": str(row.flops * test.options.call_replication),
        "n_cols": str(test.options.cols),
        "n_rows": str(test.options.rows),
    }
