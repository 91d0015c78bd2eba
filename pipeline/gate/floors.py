"""Holds a row of the newer run to the floors and required metrics of the matrix's rules."""

from collections.abc import Iterable, Iterator, Sequence

from ..core.forms import without_form
from ..matrix.identity import metrics_of
from ..matrix.rules import Rule
from ..results.formatting import format_figure, format_speedup
from ..results.rows import Row, Samples
from ..results.speedups import speedup
from .findings import Outcome


def violations(
    row: Row, case_rows: Sequence[Row], rules: Iterable[Rule]
) -> Iterator[tuple[Outcome, str]]:
    """A floor is missed only if the noise cannot explain it. Modelled times meet no floor."""
    metrics = {
        *metrics_of(row),
        *(x for x in ("speedup", "gflops", "gbs", "ukernels_used") if getattr(row, x)),
    }
    for rule in rules:
        for name in rule.require:
            if name not in metrics:
                yield "broken", f"it has no {name}, which a rule requires"
        if row.samples is None:
            continue
        if rule.min_speedup and row.variant != rule.over:
            yield from _below_speedup(row, case_rows, rule.over, rule.min_speedup)
        if rule.min_percent_of_peak:
            yield from _below_peak(row, row.samples, rule.peak_gflops, rule.min_percent_of_peak)


def _below_peak(
    row: Row, samples: Samples, peak_gflops: float | None, floor: float
) -> Iterator[tuple[Outcome, str]]:
    """If the rule names no peak, the row's roofline or its GPU's bandwidth is the peak."""
    measured = row.roofline.percent if row.roofline else row.percent_of_peak
    percent = 100 * (row.gflops or 0) / peak_gflops if peak_gflops else measured
    if percent is None:
        yield "broken", "a rule sets a floor on its share of the peak, but it has no roofline"
    elif (best := percent * (row.time_us or 0) / min(samples.load_medians_us)) < floor:
        yield (
            "slower",
            f"its best load is at {format_figure(best)}% of peak, and the floor is {floor:g}%",
        )


def _below_speedup(
    row: Row, case_rows: Sequence[Row], over: str, floor: float
) -> Iterator[tuple[Outcome, str]]:
    def is_peer(other: Row) -> bool:
        # A baseline has no config and no runtime of its own.
        alike = (other.runtime, without_form(other.config)) == (
            row.runtime,
            without_form(row.config),
        )
        return (other.variant, other.target) == (over, row.target) and (alike or not other.build)

    peers = [other for other in case_rows if is_peer(other) and other.samples]
    ratio = speedup(row, min(peers, key=lambda other: other.time_us or 0)) if peers else None
    if ratio is None:
        yield "broken", f"a rule sets a floor against {over}, which has no time"
    elif ratio.interval is None and ratio.ratio < floor:
        yield "undecided", f"its one load is below the floor of {floor:g}x against {over}"
    elif ratio.interval and ratio.ratio < floor:
        message = f"it is {format_speedup(ratio)} against {over}, and the floor is {floor:g}x"
        yield "slower" if ratio.interval[1] < floor else "undecided", message
