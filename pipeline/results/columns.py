"""A column is one way to run every case: a variant, in one runtime and with one config."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..core.errors import UsageError
from ..core.forms import FORM
from ..core.parameters import format_value
from .rows import Row

# The key in a row's config that names its build of IREE, in a run of several.
BUILD = "iree"
# Likewise for its number of threads.
THREADS = "threads"
Aspects = Mapping[str, str]


def aspects(variant: str, runtime: str, config: Mapping[str, object]) -> dict[str, str]:
    """The form is left out, since each variant has the one that suits it."""
    flags = config.get("flags", ())
    options = {name: format_value(x) for name, x in config.items() if name != FORM.name}
    options |= {"flags": " ".join(flags)} if isinstance(flags, list) else {}
    return {"variant": variant, "runtime": runtime, **options}


def aspects_of(row: Row) -> dict[str, str]:
    return aspects(row.variant, row.runtime, row.config)


def differing(columns: Sequence[Aspects]) -> list[str]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [name for name in names if len({column.get(name) for column in columns}) > 1]


def label(column: Aspects, names: Iterable[str]) -> str:
    """An option at its default is in no config, so it shows as `default`."""
    is_bare = ("variant", "runtime", "flags", BUILD)
    values = ((name, column.get(name)) for name in names)
    words = (x if x and name in is_bare else f"{name}={x or 'default'}" for name, x in values)
    return " ".join(words)


def choose_over(text: str, columns: Sequence[Aspects], defaults: Aspects) -> dict[str, str]:
    """What --over fixes. Each word is NAME=VALUE, or a value that only one aspect has."""
    known = {pair for x in columns for pair in {**defaults, **x}.items()}
    varied = {"variant", *differing(columns)}
    known = {(x, y) for x, y in known if x in varied}
    known |= {(name, "default") for name in varied if any(name not in x for x in columns)}
    chosen = {}
    for word in re.split(r"[,\s]+(?!--)", text.strip()):
        found = {(x, y) for x, y in known if word.lower() in (y.lower(), f"{x}={y}".lower())}
        if len(found) != 1:
            names = ", ".join(
                sorted(y if x == "variant" else f"{x}={y}" for x, y in found or known)
            )
            raise UsageError(f"--over {word} must name one of: {names}")
        ((name, value),) = found
        chosen[name] = "" if value in ("default", defaults.get(name)) else value
    return chosen


class Score(NamedTuple):
    """A column over all the cases. A win or a loss has its whole interval on one side of 1."""

    geometric_mean: float
    wins: int
    losses: int
    ties: int


def score(rows: Iterable[Row]) -> Score | None:
    ratios = [row.speedup for row in rows if row.speedup and row.timing == "measured"]
    if not ratios:
        return None
    wins = sum(bool(x.interval and x.interval[0] > 1) for x in ratios)
    losses = sum(bool(x.interval and x.interval[1] < 1) for x in ratios)
    mean = statistics.geometric_mean(x.ratio for x in ratios)
    return Score(mean, wins, losses, len(ratios) - wins - losses)
