"""Made-up rows and results, for tests of what reads them."""

from ukbench import Results, Row


def made_up_row(**fields):
    return Row(**{"runtime": "prebuilt", "cache": "warm", **fields})


def made_up_results(**fields):
    header = {"created": "2026-01-01T00:00:00+00:00", "complete": True, "commit": None}
    header |= {"machine": {}, "tools": {}, "settings": {}, "runtime": {}}
    return Results(**{**header, "matrix": None, "suites": [], "shard": None, **fields})
