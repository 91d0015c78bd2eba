"""Runs untuned cases beside their baselines, for a benchmark that needs every row to pass."""

import itertools
import sys
import tempfile
from typing import Any, TypeVar

import ukbench

T = TypeVar("T")


def measured(figure: T | None) -> T:
    """A field that every timed row has."""
    if figure is None:
        sys.exit("a row was not timed, or has no roofline")
    return figure


def rows_by_case(cases: str, **options: Any) -> list[list[ukbench.Row]]:
    with tempfile.TemporaryDirectory() as out:
        results = ukbench.run(cases, baselines=True, tuning=False, out=out, **options)
    for row in results.rows:
        if row.status != "ok":
            sys.exit(f"{row.case} {row.variant} is {row.status}: {row.message}")
    return [list(rows) for _, rows in itertools.groupby(results.rows, lambda row: row.case)]
