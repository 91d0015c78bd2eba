"""Reads the history files that iree-amd-aie's performance_publish.py writes."""

import functools
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ...core.errors import UsageError
from ...core.files import read_limited
from ...core.parameters import Values
from ...core.runtimes import STREAMED
from ...history.records import Entry, Record, digest_of
from ...matrix.identity import Identity
from ...targets import find_target
from ...targets.aie.options import FOUR_LEVEL
from ...workloads.cases import parse_case
from .names import BENCHMARK_SUFFIX

_MAX_BYTES = 1 << 30
_MICROSECONDS = {"ns": 1e-3, "us": 1.0, "\u00b5s": 1.0, "\u03bcs": 1.0, "ms": 1e3, "s": 1e6}
_RESPELLINGS = (
    # In older test names, this word came right after the op.
    (BENCHMARK_SUFFIX, ""),
    # These counted blocks.
    ("^matmul4d_16_128_8_", "matmul4d_512_4096_512_"),
    ("_outline_empty", "_callrepl_0_outline"),
    # Older test names leave out the compiler, since only Chess built ukernels then.
    ("_ukernel(?!_chess|_peano)", "_ukernel_chess"),
)
_KINDS = {
    "matmul": "matmul",
    "matmul_transpose_a": "matmul transpose_a=true",
    "matmul_transpose_b": "matmul transpose_b=true",
    "matmul4d": "matmul4d",
    # The name leaves out the blocks and the shift, which are the same in all of these tests.
    "matmul4d_scale_trunci": "matmul4d M0=64 N0=64 K0=128 out=i8 shift=5",
}
_MATMUL = re.compile(
    rf"(?P<kind>{'|'.join(_KINDS)})_(?P<M>\d+)_(?P<N>\d+)_(?P<K>\d+)"
    r"_(?P<dtype>[a-z]+\d+)_(?P<acc>[a-z]+\d+)_O(?P<level>\d)_(?P<device>npu1_4col|npu4)"
    r"(?:_callrepl_(?P<calls>\d{1,9}))?(?P<outline>_outline)?(?P<packets>_packet_flow)?"
    r"(?P<four_level>_4_level_tiling)?(?P<chess>_chess)?(?:_ukernel_(?P<ukernel>chess|peano))?"
    r"(?P<control>_ctrlpkt)?"
)
_THREE_DIGITS = re.compile(r"\d\d\.\d|\d\.\d\d|0\.\d{3}")
_DEVICE = re.compile(r"(?<![a-z\d])npu\d")


class _Test(Struct):
    name: str
    time_mean: str | float | None = None
    time_mean_unit: str | None = None


class _Run(Struct):
    tests: list[_Test]
    commit_hash: str | None = None
    cpu: str | None = None


def read_upstream_history(path: Path, warn: Callable[[str], None]) -> list[tuple[str, Record]]:
    """The runs in the file's order, each with a digest that is the same in any later file."""
    try:
        text = read_limited(path, _MAX_BYTES).decode()
        # Not msgspec's parser, which refuses the NaN that Python writes.
        document: Any = json.loads(text)
        runs = msgspec.convert([document] if isinstance(document, dict) else document, list[_Run])
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a history file of iree-amd-aie: {error}") from None
    left_out: Counter[str] = Counter()
    cut = _cut_times(runs)
    try:
        records = [(digest_of(x), _record(x, cut[i], left_out)) for i, x in enumerate(runs)]
    except (UsageError, UnicodeError) as error:
        raise UsageError(f"{path}: {error}") from None
    for reason, count in left_out.items():
        warn(f"{path}: {reason} in {count} run{'s' * (count > 1)}; left out")
    if not any(record.rows for _, record in records):
        raise UsageError(f"{path} holds no times")
    return records


def _cut_times(runs: Sequence[_Run]) -> list[set[str]]:
    """For each run, the tests whose time is only the digits after its decimal point.

    Upstream's summarizer once read 80.4 as 4, and 9.55 as 55. The benchmark prints three digits, so
    one digit of microseconds is never a time. Nor are two or three, before the file's first
    decimal point, if the test's next time that has a point has that many decimals.
    """
    cut: list[set[str]] = []
    decimals: dict[tuple[str, float | None], int] = {}
    has_points = [any("." in _written(test) for test in run.tests) for run in runs]
    repaired = has_points.index(True) if any(has_points) else 0
    for place, run in reversed([*enumerate(runs)]):
        cut.append(set())
        for test in run.tests:
            text, key = _written(test), (test.name, _scale(test))
            if _THREE_DIGITS.fullmatch(text):
                decimals[key] = len(text.partition(".")[2])
            elif text.isdecimal():
                is_too_short = isinstance(test.time_mean, str) and len(text) == _scale(test) == 1
                is_like_decimals = place < repaired and len(text) == decimals.get(key)
                if is_too_short or is_like_decimals or text.startswith("0"):
                    cut[-1].add(test.name)
    return cut[::-1]


def _written(test: _Test) -> str:
    return str(test.time_mean).removesuffix(".0" if isinstance(test.time_mean, float) else "")


def _scale(test: _Test) -> float | None:
    return _MICROSECONDS.get((test.time_mean_unit or "").strip().lower())


def _record(run: _Run, cut: set[str], left_out: Counter[str]) -> Record:
    # A file is for one device, which a few names leave out.
    devices = {device for test in run.tests for device in _DEVICE.findall(test.name)}
    device = devices.pop() if len(devices) == 1 else "npu"
    entries: dict[Identity, Entry] = {}
    for test in run.tests:
        row = identity_of_test(test.name, device)
        if (time_us := _time_us(test)) is None:
            left_out[f"{test.name} has no time"] += 1
        elif test.name in cut:
            left_out[f"{test.name} has a corrupt time (only its decimals were recorded)"] += 1
        elif row in entries:
            left_out[f"{test.name} repeats an earlier test"] += 1
        else:
            # Never one of our own classes: these are means, from another harness.
            machine = f"{run.cpu or 'unknown CPU'}, {row.target}, imported"
            entries[row] = Entry(
                row=row, machine=machine, timing="measured", metrics={"time_us": time_us}
            )
    return Record(commit=run.commit_hash or None, rows=list(entries.values()))


def _time_us(test: _Test) -> float | None:
    try:
        time = float(test.time_mean or 0)
    except ValueError:
        return None
    if not 0 < time < math.inf:
        return None
    if (scale := _scale(test)) is None:
        raise UsageError(
            f"{test.name} has the time_mean_unit {test.time_mean_unit!r}. Valid: ns, us, ms, s"
        )
    return time * scale if 0 < time * scale < math.inf else None


@functools.cache
def identity_of_test(name: str, device: str) -> Identity:
    """The identity of our row for the same matmul. Any other test keeps its name as its case."""
    current = name
    for old, new in _RESPELLINGS:
        current = re.sub(old, new, current)
    case = name
    config: Values = {}
    target = next(iter(_DEVICE.findall(name)), device)
    if parts := _MATMUL.fullmatch(current):
        sizes = " ".join(f"{key}={parts[key]}" for key in ("M", "N", "K", "dtype", "acc"))
        try:
            case, config = parse_case(f"{_KINDS[parts['kind']]} {sizes}").id, _config(parts)
        except UsageError:
            # A type or an option that our matmul lacks.
            case = name
    return Identity(
        case=case,
        target=target,
        variant="builtin" if "_ukernel" in name else "off",
        cache="warm",
        runtime=STREAMED,
        threads=1,
        config_json=json.dumps(config, sort_keys=True),
    )


def _config(parts: re.Match[str]) -> Values:
    target, calls = find_target(parts["device"]), int(parts["calls"] or 1)
    is_blocked = parts["kind"].startswith("matmul4d")
    # The name says whether a test outlines but not how. This is how the `aie` suite's tests do.
    outline = "all" if target.name == "npu4" and not is_blocked and calls <= 1 else "balanced"
    given = {
        "pipeline": FOUR_LEVEL if parts["four_level"] else None,
        "peano_level": parts["level"],
        "core_compiler": "chess" if parts["chess"] else None,
        "ukernel_compiler": parts["ukernel"],
        "outline": outline if parts["outline"] else "none",
        "control_packets": bool(parts["control"]),
        "packet_flow": "inputs" if parts["packets"] else None,
        "call_replication": calls,
        "stack_size": 1024 if calls > 1 and parts["ukernel"] == "peano" else None,
        # From the name, since some runs' n_rows and n_cols are those of another test.
        **(dict.fromkeys(("rows", "cols", "repeats"), 1) if calls > 1 else {}),
    }
    chosen = [(name, value) for name, value in given.items() if value is not None]
    return target.canonical_config(target.parse_config(chosen))
