"""Checks drawn cases until a count or a time is reached."""

import dataclasses
import itertools
import math
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from ...core.errors import UsageError
from ...matrix.identity import key_of
from ...matrix.jobs import Job
from ...results.rows import FAILURES, Row
from ...runner.evaluation import evaluate
from ...runner.planning import RunPlan
from ...targets.artifact import SOURCE_FILE
from ...toolchain.context import Context
from ...toolchain.settings import require_seconds
from ...workloads.cases import MAX_CASES
from ..shrink.shrinking import shrink_plan
from .drawing import draws

SHRUNK_FOLDER = "shrunk"
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_SHRINK_S = 300
_FLAKES_TO_SHOW = 5
# More would mostly show the same faults again, and each takes a while to shrink.
_ENOUGH_FAILURES = 10
# After so many draws in a row with nothing to run, there is nothing left.
_BARREN_DRAWS = 200


@dataclass(frozen=True)
class Soak:
    count: float = math.inf
    seconds: float = math.inf

    @classmethod
    def parse(cls, given: int | str) -> Self:
        parts = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]*)", str(given).strip().lower())
        if parts and parts[2] in _SECONDS:
            require_seconds("--soak", seconds := float(parts[1]) * _SECONDS[parts[2]])
            return cls(seconds=seconds)
        if parts and parts[0].isdecimal() and 0 < int(parts[0]) <= MAX_CASES:
            return cls(count=int(parts[0]))
        raise UsageError(
            f"--soak takes a count of shapes up to {MAX_CASES}, or a time such as 90s, 10m or 2h, "
            f"not {given!r}"
        )

    def evaluate(self, plan: RunPlan, out: Path, context: Context) -> Iterator[list[Row]]:
        """The plan's cases are the largest that may be drawn."""
        deadline = time.monotonic() + self.seconds
        count = barren = failures = 0
        # For each target and variant that has run no shape: its last refusal, if it has had one.
        untried: dict[tuple[str, str], Row | None] = {
            (x.target, x.variant.name): None for x in plan.jobs
        }
        for jobs in draws(plan.groups, context.settings.seed):
            rows = [*itertools.chain(*evaluate(dataclasses.replace(plan, jobs=jobs), out, context))]
            rows = [_tidied(row, out) for row in rows]
            for row in rows:
                if row.status != "unsupported":
                    untried.pop((row.target, row.variant), None)
                elif (row.target, row.variant) in untried:
                    untried[row.target, row.variant] = row
            rows = [row for row in rows if row.status != "unsupported"]
            count, barren = (count + 1, 0) if rows else (count, barren + 1)
            if rows:
                statuses = ", ".join(dict.fromkeys(row.status for row in rows))
                context.report(f"[{count}] {rows[0].case} on {rows[0].target}: {statuses}")
            by_key = {key_of(job): job for job in jobs}
            for index, row in enumerate(rows):
                if row.status in FAILURES:
                    failures += 1
                    name = f"{SHRUNK_FOLDER}/{failures}"
                    try:
                        rows[index] = _shrunk(row, by_key[key_of(row)], plan, out, name, context)
                    except KeyboardInterrupt:
                        yield rows
                        raise
            yield rows
            reasons = {
                "a target is unavailable": any(row.status == "unavailable" for row in rows),
                f"{failures} rows have failed": failures >= _ENOUGH_FAILURES,
                "it draws no new shape that can run": barren >= _BARREN_DRAWS,
            }
            if reason := next(filter(reasons.get, reasons), None):
                context.report(f"the soak ends at shape {count}: {reason}")
            if reason or count >= self.count or (count and time.monotonic() > deadline):
                break
        # So that none of them passes by never running.
        for (target, variant), refusal in untried.items():
            job = next(x for x in plan.jobs if (x.target, x.variant.name) == (target, variant))
            own = dataclasses.replace(plan, jobs=[job])
            yield from [[refusal]] if refusal else evaluate(own, out, context)


def _tidied(row: Row, out: Path) -> Row:
    """Hours of builds that passed would fill a disk."""
    if row.status in (*FAILURES, "known-failure") or row.unexpected_pass or not row.folder:
        return row
    shutil.rmtree(folder := out / row.folder)
    # The rest is the data that the case's rows share.
    if not any(folder.parent.glob(f"*/{SOURCE_FILE}")):
        shutil.rmtree(folder.parent)
    return replace(row, folder=None)


def _shrunk(row: Row, job: Job, plan: RunPlan, out: Path, name: str, context: Context) -> Row:
    calls = context.settings.check_runs
    if row.intermittent and row.flakes and row.flakes.failures:
        calls = _FLAKES_TO_SHOW * row.flakes.calls // row.flakes.failures
    settings = dataclasses.replace(context.settings, flakes=None, check_runs=calls)
    context = dataclasses.replace(context, settings=settings)
    try:
        shrunk = shrink_plan(dataclasses.replace(plan, jobs=[job]), out / name, _SHRINK_S, context)
    except UsageError:
        return replace(row, message=f"{row.message}; it did not fail again, so it is not shrunk")
    if shrunk.ended == "interrupted":
        raise KeyboardInterrupt
    return replace(
        row, message=f"{row.message.rstrip('.')}; shrunk to {shrunk.results.rows[0].case} in {name}"
    )
