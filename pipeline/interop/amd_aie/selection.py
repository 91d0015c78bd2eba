"""Selects tests by name and label, as iree-amd-aie's run.py does."""

import difflib
from collections.abc import Sequence

from ...core.errors import UsageError
from ...matrix.selection import split_list
from ...toolchain.context import Report
from .catalogue import Test


def select_tests(
    tests: Sequence[Test], elsewhere: Sequence[Test], wanted: str, skipped: str, report: Report
) -> list[Test]:
    """A name or label of a test `elsewhere` selects nothing, but is no mistake."""
    known = {word for test in (*tests, *elsewhere) for word in (test.name, *test.labels)}
    for name in sorted({*split_list(wanted), *split_list(skipped)} - known):
        close = "".join(f". Did you mean {x}?" for x in difflib.get_close_matches(name, known, n=1))
        report(f"warning: no test has the name or label {name}{close}")
    chosen = [
        test
        for test in tests
        if {test.name, *test.labels} & {*split_list(wanted)}
        and not {test.name, *test.labels} & {*split_list(skipped)}
    ]
    if not chosen:
        labels = sorted({label for test in tests for label in test.labels})
        raise UsageError(f"no test is selected. This device's labels are: {', '.join(labels)}")
    return chosen


def without_chess(tests: Sequence[Test], report: Report) -> list[Test]:
    for test in tests:
        if test.needs_chess:
            report(f"left out, since it needs --vitis_dir: {test.name}")
    if not (kept := [test for test in tests if not test.needs_chess]):
        raise UsageError("every selected test needs Chess, and --vitis_dir is not given")
    return kept
