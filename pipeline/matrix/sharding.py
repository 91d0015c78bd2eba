"""Spreads cases over a CI's runners."""

import hashlib
import json
import math
import re
from collections.abc import Sequence

from ..core.errors import UsageError
from ..workloads import Workload
from ..workloads.cases import Case
from .jobs import Job


def parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard {text}: write I/N with I from 1 to N, as in 2/4")
    return int(found[1]), int(found[2])


def _weight(case: Case) -> float:
    """A user's file is not read to tell, and may be a whole model."""
    return spec.flops if isinstance(spec := case.spec, Workload) else math.inf


def jobs_of_shard(jobs: Sequence[Job], index: int, count: int) -> list[Job]:
    """Whole cases, since their rows are timed together, dealt out from the largest down."""
    cases = sorted({job.case for job in jobs}, key=lambda case: (-_weight(case), case.id))
    ours = set(cases[index - 1 :: count])
    return [job for job in jobs if job.case in ours]


def describe_jobs(jobs: Sequence[Job]) -> dict[str, list[str]]:
    """Equal for the shards of one selection, and readable enough to say how two others differ."""
    rows = [
        (x.case.id, x.target, x.variant.name, x.runtime, json.dumps(x.config, sort_keys=True))
        for x in jobs
    ]
    aspects = ("case", "target", "variant", "runtime", "config")
    described = {name: sorted({row[place] for row in rows}) for place, name in enumerate(aspects)}
    digest = hashlib.sha256(repr(sorted(rows)).encode()).hexdigest()[:16]
    return {**described, "set of rows": [digest]}
