"""Explains the difference between two rows, with the largest effect first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...gate.differences import explain as build_differences
from ...gate.retiming import Side
from ...matrix.identity import identity_of
from ...results.dispatches import PACKING, kind_of
from ...results.formatting import format_figure, format_speedup, format_time
from ...results.rows import Estimate, Row, Speedup
from .causes import dispatch_share, dispatches_of, find_causes, packing_share
from .describing import mix_of
from .evidence import Cause, Evidence, Explanation, Loop
from .recompiling import Parting

_LAUNCH = "the launch"
_PARTS = {"launch": _LAUNCH, "packing": PACKING}
# Of the difference in time. Less may be the noise of the profiles.
_LEAST_EFFECT = 0.15


class Examined(NamedTuple):
    name: str
    side: Side
    evidence: Evidence


def contrast(
    base: Examined, new: Examined, slowdown: Speedup | None, parting: Parting | None
) -> Explanation:
    """`slowdown` is the new row's time over the base's, from calls in turns."""
    ends = slowdown.interval if slowdown else None
    causes, sentences = list[Cause](), ["They were not timed in turns, so they have no ratio."]
    if base.side.row.model and new.side.row.model:
        sentences = [*_modelled(base.name, base.side.row.model, new.name, new.side.row.model)]
    elif slowdown:
        is_clear = ends and not ends[0] <= 1 <= ends[1]
        sentences = [f"{new.name} takes {format_speedup(slowdown)} the time of {base.name}."]
        if is_clear:
            slow, fast = (new, base) if slowdown.ratio > 1 else (base, new)
            known = {each.kind for each in find_causes(fast.side.row, fast.evidence)}
            causes = [x for x in find_causes(slow.side.row, slow.evidence) if x.kind not in known]
            effects = _effects(slow, fast, max(slowdown.ratio, 1 / slowdown.ratio), causes)
            sentences += [*effects] or ["No cause of the difference was found."]
        else:
            sentences.append("That is within the noise." if ends else "The noise is not known.")
    sections = {
        "The hot loop": [*_loop_changes(base.evidence, new.evidence)],
        "The builds": build_differences(base.side, new.side),
        "The first difference": [parting.sentence, *parting.diff] if parting else [],
        "Not known": [f"{x.name}: {gap}" for x in (base, new) for gap in x.evidence.gaps],
    }
    return Explanation(
        row=identity_of(new.side.row),
        against=identity_of(base.side.row),
        sentences=sentences,
        causes=causes,
        sections={title: lines for title, lines in sections.items() if lines},
        evidence=new.evidence,
    )


def _modelled(base_name: str, base: Estimate, new_name: str, new: Estimate) -> Iterator[str]:
    ratio = format_figure(new.total_us / base.total_us)
    yield f"Modelled, {new_name} takes {ratio}x the time of {base_name}."
    parts = {
        "arithmetic": (base.compute_us, new.compute_us),
        "DMA": (base.dma_us, new.dma_us),
        "fixed costs": (base.fixed_us, new.fixed_us),
    }
    for name, (before, after) in sorted(parts.items(), key=lambda x: -abs(x[1][1] - x[1][0])):
        if before != after:
            yield f"It spends {format_time(after)} on {name}, against {format_time(before)}."


def _parts(row: Row, evidence: Evidence) -> dict[str, float]:
    """Shares of a call, since a profile's own times were not taken in turns."""
    dispatches = [x for x in dispatches_of(row, evidence) if kind_of(x.name) != PACKING]
    inside, packing = dispatch_share(evidence), packing_share(row, evidence)
    parts = defaultdict(float, {_LAUNCH: 1 - inside, PACKING: inside * packing})
    total = sum(each.time_us for each in dispatches) or 1
    for each in dispatches:
        parts[kind_of(each.name)] += inside * (1 - packing) * each.time_us / total
    return parts


def _effects(
    slow: Examined, fast: Examined, ratio: float, causes: Sequence[Cause]
) -> Iterator[str]:
    unsaid = [*causes]
    if slow.evidence.profile and fast.evidence.profile:
        slow_parts, fast_parts = (_parts(x.side.row, x.evidence) for x in (slow, fast))
        fast_us = fast.side.row.time_us or 0
        effects = {x: ratio * slow_parts[x] - fast_parts[x] for x in {*slow_parts, *fast_parts}}
        ranked = sorted(effects, key=lambda part: -abs(effects[part]))
        main = next((x for x in ranked if x not in _PARTS.values() and effects[x] > 0), None)
        for part in (x for x in ranked if abs(effects[x]) >= _LEAST_EFFECT * (ratio - 1)):
            own = [x for x in unsaid if _PARTS.get(x.kind, main) == part and effects[part] > 0]
            unsaid = [x for x in unsaid if x not in own]
            reasons = [each.sentence for each in own]
            if (
                part == main
                and not own
                and (changes := [*_loop_changes(fast.evidence, slow.evidence)])
            ):
                reasons = [f"Its hot loop differs in {'; '.join(changes)}."]
            time, verb = (
                format_time(abs(effects[part]) * fast_us),
                "more" if effects[part] > 0 else "less",
            )
            yield " ".join([f"{slow.name} spends about {time} {verb} in {part}.", *reasons])
    yield from (f"In {slow.name}: {each.sentence}" for each in unsaid)


def _loop_changes(one: Evidence, other: Evidence) -> Iterator[str]:
    def facts(loop: Loop) -> dict[str, object]:
        allowed = f"{loop.allowed_share or 0:.0%}"
        return {
            "share of the peak allowed": allowed,
            "vector bits": loop.vector_bits,
            **mix_of(loop),
        }

    if one.loops and other.loops:
        before, after = (
            facts(next((x for x in each.loops if x.multiply_adds), each.loops[0]))
            for each in (one, other)
        )
        yield from (f"{x}: {before[x]} -> {y}" for x, y in after.items() if before[x] != y)
