"""Chooses the rows to explain, and what each is held against."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ...core.errors import RowError, UsageError
from ...gate.deciding import Judge
from ...gate.findings import Change, Comparison, Finding
from ...gate.pairing import pair_rows
from ...gate.retiming import Side, choose_toolchains
from ...gate.sampling import NewFailureError
from ...matrix.identity import identity_of, is_host, key_of
from ...matrix.matching import matches
from ...results.columns import aspects_of, choose_over, differing, label
from ...results.file import Results
from ...results.rows import Row, Speedup
from ...results.speedups import speedup
from ...runner.side_by_side import default_aspects
from ...targets import TARGETS
from ...workloads import OPS
from ...workloads.cases import Case, split_words
from .contrasting import Examined, contrast
from .describing import describe
from .evidence import Explanation
from .gathering import Prober, read_evidence
from .recompiling import Parting, find_parting

_JUDGE = Judge(threshold_percent=2, tests=1, budget_s=2)
# The gate profiles only its worst rows, since each takes some seconds.
_MOST_PROFILED = 5


def select_rows(results: Results, keyword: str) -> list[Row]:
    """A word is one of the case, as for -k elsewhere, or names a target, variant or option."""
    words = split_words(keyword)

    def names_of(row: Row) -> set[str]:
        pairs = {**aspects_of(row), "target": row.target}.items()
        return {row.variant, row.target, row.runtime, *(f"{x}={y}" for x, y in pairs)}

    known = {name for row in results.rows for name in names_of(row)}

    def has(row: Row, word: str) -> bool:
        if word in names_of(row) or (word in known and "=" not in word):
            return word in names_of(row)
        return row.op in OPS and matches(
            Case(row.case, row.op, row.params, labels=row.labels), word
        )

    if rows := [row for row in results.rows if all(has(row, word) for word in words)]:
        return rows
    raise UsageError(f"no row of {results.folder} matches -k {keyword!r}")


def explain_rows(results: Results, rows: Sequence[Row], prober: Prober) -> Iterator[Explanation]:
    for row in rows:
        yield describe(row, prober.evidence(Side.of(results, row)))


def explain_against_column(
    results: Results, rows: Sequence[Row], column: str, prober: Prober
) -> Iterator[Explanation]:
    """`column` is named as for --over."""
    columns = [*map(aspects_of, results.rows)]
    try:
        over = choose_over(column, columns, default_aspects(row.target for row in results.rows))
    except UsageError as error:
        raise UsageError(str(error).replace("--over", "--against is no folder, so")) from None
    pairs = [
        (other, row)
        for row in rows
        for other in results.rows
        if (other.case, other.target) == (row.case, row.target) and other is not row
        if _is_column(other, row, over)
    ]
    if not pairs:
        raise UsageError(f"none of these rows has another beside it that is {column}")
    for pair in pairs:
        own = [*map(aspects_of, pair)]
        names = [label(each, differing(own)) for each in own]
        sides = [Side.of(results, row) for row in pair]
        yield _against(sides, names, speedup(pair[0], over=pair[1]), prober)


def _is_column(other: Row, row: Row, over: dict[str, str]) -> bool:
    wanted, theirs = {**aspects_of(row), **over}, aspects_of(other)
    names = ["variant"] if "baseline" in (row.role, other.role) else {*wanted, *theirs}
    return all(theirs.get(name, "") == wanted.get(name, "") for name in names)


def explain_against_run(
    results: Results, rows: Sequence[Row], base: Results, prober: Prober
) -> Iterator[Explanation]:
    paired = pair_rows(base.rows, results.rows)
    pairs = [(paired[key_of(row)], row) for row in rows if key_of(row) in paired]
    if not pairs and len(base.rows) == len(rows) == 1 and base.rows[0].case == rows[0].case:
        pairs = [(base.rows[0], rows[0])]
    if not pairs:
        raise UsageError(f"{base.folder} has none of these rows")
    for before, after in pairs:
        sides = [Side.of(base, before), Side.of(results, after)]
        slowdown = speedup(before, over=after) if before.model else _retimed(sides, prober)
        yield _against(sides, [str(base.folder), str(results.folder)], slowdown, prober)


def _retimed(sides: list[Side], prober: Prober) -> Speedup | None:
    toolchains, _ = choose_toolchains(sides[0].results, sides[1].results, prober.context)
    is_alike = sides[0].row.threads == sides[1].row.threads
    if not (toolchains and is_alike and all(x.row.samples and x.row.build for x in sides)):
        return None
    try:
        return _as_ratio(prober.retimer.retime(sides, toolchains, _JUDGE)[0])
    except (RowError, NewFailureError) as error:
        prober.context.report(f"{identity_of(sides[1].row)} was not timed again: {error}")
        return None


def _as_ratio(change: Change) -> Speedup:
    ends = change.interval and (1 + change.interval[0] / 100, 1 + change.interval[1] / 100)
    return Speedup(ratio=1 + change.percent / 100, interval=ends, loads=change.loads)


def _against(
    sides: Sequence[Side], names: Sequence[str], slowdown: Speedup | None, prober: Prober
) -> Explanation:
    parting = None
    # A simulation's binary is the host's, and says nothing of the device's compiler.
    simulated = [name for name, target in TARGETS.items() if target.runner.is_simulated]
    if all(side.row.build and side.row.target not in simulated for side in sides):
        try:
            parting = find_parting(sides, names, prober.context)
        except RowError as error:
            parting = Parting(f"The IR was not compared: {error}.")
    base, new = (
        Examined(x, y, prober.evidence(y, False)) for x, y in zip(names, sides, strict=True)
    )
    return contrast(base, new, slowdown, parting)


def with_causes(comparison: Comparison, base: Results, new: Results, prober: Prober) -> Comparison:
    """Gives each confirmed slowdown the first line of its explanation."""
    paired, rows = pair_rows(base.rows, new.rows), {identity_of(row): row for row in new.rows}
    slower = [
        (finding, change)
        for finding in comparison.findings
        for change in finding.changes[:1]
        if change.verdict == "slower" and is_host(finding.row.target)
    ]
    causes = {}
    for place, (finding, change) in enumerate(sorted(slower, key=lambda x: -x[1].percent)):
        row = rows[finding.row]
        sides = {"the base": Side.of(base, paired[key_of(row)]), "It": Side.of(new, row)}
        before, after = (
            Examined(
                x, y, prober.evidence(y, False) if place < _MOST_PROFILED else read_evidence(y)
            )
            for x, y in sides.items()
        )
        causes[finding.row] = contrast(before, after, _as_ratio(change), None).sentences[1]

    def told(finding: Finding) -> Finding:
        return replace(finding, cause=causes.get(finding.row, ""))

    return replace(comparison, findings=[*map(told, comparison.findings)])
