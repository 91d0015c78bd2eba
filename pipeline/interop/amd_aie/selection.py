"""Selects tests by name and label, as iree-amd-aie's run.py does."""

import dataclasses
import difflib
from collections.abc import Iterable, Sequence

from ...core.errors import UsageError
from ...matrix.jobs import Job
from ...matrix.selection import split_list
from ...toolchain.context import Report
from .names import UNMATCHED_LABELS, UpstreamTest


@dataclasses.dataclass(frozen=True)
class SelectedTest:
    job: Job
    is_timed: bool
    labels: set[str]


def _tests(jobs: Iterable[Job]) -> dict[str, SelectedTest]:
    """Upstream has a test that times, and one that checks unless it is wrong by design."""
    tests = {}
    for job in jobs:
        if job.case.op != "matmul":
            raise UsageError(f"iree-amd-aie has no test like {job.case}; use `ukbench run`")
        test = UpstreamTest.of(job.case, job.target, job.variant.role, job.config)
        for is_timed in (False, True) if test.options.call_replication == 1 else (True,):
            tests[test.name(is_timed)] = SelectedTest(job, is_timed, test.labels(is_timed))
    return tests


def select_tests(
    jobs: Sequence[Job], wanted: str, skipped: str, report: Report
) -> dict[str, SelectedTest]:
    tests = _tests(jobs)
    labels = {label for test in tests.values() for label in test.labels}
    known = {*tests, *labels, *UNMATCHED_LABELS}
    for name in sorted({*split_list(wanted), *split_list(skipped)} - known):
        close = "".join(f". Did you mean {x}?" for x in difflib.get_close_matches(name, known, n=1))
        report(f"warning: no test on this device has the name or label {name}{close}")
    chosen = {
        name: test
        for name, test in tests.items()
        if {name, *test.labels} & {*split_list(wanted)}
        and not {name, *test.labels} & {*split_list(skipped)}
    }
    if not chosen:
        raise UsageError(f"no test is selected. The labels are: {', '.join(sorted(labels))}")
    return chosen


def without_chess(tests: dict[str, SelectedTest], report: Report) -> dict[str, SelectedTest]:
    kept = {name: test for name, test in tests.items() if "Chess" not in test.labels}
    for name in tests:
        if name not in kept:
            report(f"left out, since it needs --vitis_dir: {name}")
    if not kept:
        raise UsageError("every selected test needs Chess, and --vitis_dir is not given")
    return kept
