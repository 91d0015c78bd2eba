"""The rules that turn evidence into causes. Each sentence holds the evidence that it rests on."""

from collections.abc import Callable, Iterator

from ...results.dispatches import PACKING, kind_of
from ...results.formatting import format_speedup, format_time
from ...results.rows import DispatchTime, Row
from .evidence import L1_SETS, Cause, CauseKind, Evidence, Loop

# Something is a cause from this share of the time on.
_LEAST_SHARE, _LEAST_LAUNCH_SHARE = 0.25, 0.5
# The most that waking the threads takes for a dispatch. Samples do not see that wait.
_WAKE_US = 100
# A row this near the machine's limit has nothing to explain.
_NEAR_LIMIT_PERCENT = 80
# Loops whose mix allows more than this are not held back by it.
_FULL_SHARE = 0.7
_LEAST_PADDING_GAIN = 1.15
# In a module of more dispatches, the code alone does not show which loop is hot.
_MOST_UNSAMPLED_DISPATCHES = 4
# A few spills hide behind the multiply-adds.
_MULTIPLY_ADDS_PER_SPILL = 16


def find_causes(row: Row, evidence: Evidence) -> list[Cause]:
    """Those that account for the most time come first."""
    if row.timing != "measured" or (row.roofline and row.roofline.percent >= _NEAR_LIMIT_PERCENT):
        return []
    causes = [*_launch(row, evidence), *_packing(row, evidence), *_of_loops(row, evidence)]
    return [*_fallback(row, evidence), *sorted(causes, key=lambda each: -(each.share or 0))]


def dispatches_of(row: Row, evidence: Evidence) -> list[DispatchTime]:
    return evidence.profile.dispatches if evidence.profile else row.dispatch_times


def dispatch_share(evidence: Evidence) -> float:
    """The share of a call that is spent in dispatches."""
    if not (profile := evidence.profile):
        return 1
    outside = 1 - sum(each.time_us for each in profile.dispatches) / profile.call_us
    # The tool times the dispatches in other calls than the whole, so the rest may be only noise.
    waking = _WAKE_US * sum(each.calls for each in profile.dispatches) / profile.call_us
    sampled = 1 - profile.samples / (profile.all_samples or 1)
    return 1 - max(min(outside, max(waking, sampled)), 0)


def _packing_shares(row: Row, evidence: Evidence) -> tuple[float, float]:
    """In dispatches that pack, and within our kernels, which only samples can show. Elsewhere a
    loop that only moves data may be a sort or a gather."""
    dispatches = dispatches_of(row, evidence)
    total = sum(each.time_us for each in dispatches) or 1
    whole = sum(each.time_us for each in dispatches if kind_of(each.name) == PACKING)
    ours = sum(each.time_us for each in dispatches if each.name.startswith("ukbench_"))
    moving = sum(each.share or 0 for each in evidence.loops if each.only_moves)
    return whole / total, min(moving, ours / total) if row.flops else 0


def packing_share(row: Row, evidence: Evidence) -> float:
    """Of the time in dispatches."""
    return max(_packing_shares(row, evidence))


def _fallback(row: Row, evidence: Evidence) -> Iterator[Cause]:
    if row.ukernel_kind == "fallback" and dispatch_share(evidence) > _LEAST_LAUNCH_SHARE:
        name = next(x for x in row.ukernels_used if "_generic" in x or "_portable" in x)
        owner = "IREE has no mmt4d tile" if row.role == "builtin" else "ukbench has no kernel"
        cpu = row.build.device.get("cpu", "this CPU") if row.build else "this CPU"
        yield Cause(
            kind="fallback",
            sentence=f"{owner} for these types on {cpu}, so it falls back to the generic one: "
            f"the binary holds {name}.",
        )


def _launch(row: Row, evidence: Evidence) -> Iterator[Cause]:
    share = 1 - dispatch_share(evidence)
    if (profile := evidence.profile) and share >= _LEAST_LAUNCH_SHARE:
        count = sum(each.calls for each in profile.dispatches)
        inside = format_time(profile.call_us * (1 - share))
        yield Cause(
            kind="launch",
            sentence=f"The call is mostly launch: of {format_time(profile.call_us)}, its "
            f"{count} dispatch{'es' * (count != 1)} took {inside}, and {share:.0%} went to "
            "submitting them and waiting for IREE's threads.",
            share=share,
        )


def _packing(row: Row, evidence: Evidence) -> Iterator[Cause]:
    inside = packing_share(row, evidence)
    if not row.flops or (share := inside * dispatch_share(evidence)) < _LEAST_SHARE:
        return
    own = [x for x in dispatches_of(row, evidence) if kind_of(x.name) == PACKING]
    is_apart = inside == _packing_shares(row, evidence)[0]
    where = f"above all in {own[0].name}" if is_apart else "in loops that only move data"
    remedy = ""
    if row.role != "custom" and row.build and row.build.data_tiling:
        remedy = " --config data_tiling=false does without it."
    elif (row.op, row.variant) == ("matmul", "custom") and not row.params.get("constant_b"):
        remedy = " With constant_b=true, B can be packed once."
    yield Cause(
        kind="packing",
        sentence=f"Packing takes {inside:.0%} of the time in dispatches, {where}.{remedy}",
        share=share,
    )


def _of_loops(row: Row, evidence: Evidence) -> Iterator[Cause]:
    is_small = row.build and (row.build.dispatches or 0) <= _MOST_UNSAMPLED_DISPATCHES
    for kind, rule in _LOOP_RULES.items():
        found = [(x, text) for x in evidence.loops if (text := rule(x, row, evidence))]
        if not found:
            continue
        loop, text = found[0]
        if loop.share is None:
            if is_small and loop.multiply_adds:
                yield Cause(kind=kind, sentence=f"Its widest loop of multiply-adds {text}.")
            continue
        inside = sum(each.share or 0 for each, _ in found)
        if (share := inside * dispatch_share(evidence)) >= _LEAST_SHARE:
            alike = f", with {len(found) - 1} like it" * (len(found) > 1)
            sentence = f"The hot loop ({inside:.0%} of the samples{alike}) {text}."
            yield Cause(kind=kind, sentence=sentence, share=share)


def _allows(loop: Loop) -> str:
    share = loop.allowed_share
    return f", which allows at most {100 * share:.2g}% of the peak{loop.proviso}" if share else ""


def _stride(loop: Loop, _row: Row, evidence: Evidence) -> str:
    padding = evidence.padding
    gain = padding.gain.interval if padding else None
    if not (loop.stride and padding and gain and gain[0] > 1):
        return ""
    return (
        f"thrashes the cache: its power-of-two stride of {loop.stride.bytes} bytes keeps it to "
        f"{loop.stride.sets} of L1's {L1_SETS} sets, and at {padding.case} the same kernel has "
        f"{format_speedup(padding.gain)} the rate"
    ) * (padding.gain.ratio >= _LEAST_PADDING_GAIN)


def _spills(loop: Loop, row: Row, _evidence: Evidence) -> str:
    is_heavy = 0 < loop.multiply_adds <= _MULTIPLY_ADDS_PER_SPILL * loop.spills
    return (
        f"spills: each pass stores {loop.spills} registers to the stack and reloads "
        f"{loop.reloads}, beside {loop.multiply_adds} multiply-adds"
    ) * (is_heavy and _is_compute_bound(row))


def _sums_in_memory(loop: Loop, row: Row, _evidence: Evidence) -> str:
    is_heavy = not loop.spills and 0 < loop.multiply_adds <= 2 * loop.updates
    return (
        f"keeps its sums in memory: each pass loads and stores {loop.updates} of them again, for "
        f"{loop.multiply_adds} multiply-adds{_allows(loop)}"
    ) * (is_heavy and _is_compute_bound(row))


def _scalar(loop: Loop, _row: Row, _evidence: Evidence) -> str:
    return (
        f"is scalar: it computes one element with each instruction, where the CPU has vectors of "
        f"{loop.machine_bits} bits{_allows(loop)}"
    ) * (loop.has_arithmetic and not loop.vector_bits)


def _narrow(loop: Loop, row: Row, _evidence: Evidence) -> str:
    is_narrow = loop.multiply_adds and 0 < loop.vector_bits < loop.machine_bits
    return (
        f"uses vectors of {loop.vector_bits} bits, where the CPU has "
        f"{loop.machine_bits}{_allows(loop)}"
    ) * bool(is_narrow and _is_held_back(loop, row))


def _latency(loop: Loop, row: Row, _evidence: Evidence) -> str:
    return (
        f"has too few independent sums: its {loop.multiply_adds} multiply-adds wait "
        f"{loop.cycles:g} cycles for those of the pass before{_allows(loop)}"
    ) * bool(loop.bound == "latency" and loop.vector_bits and _is_held_back(loop, row))


def _is_held_back(loop: Loop, row: Row) -> bool:
    return _is_compute_bound(row) and (loop.allowed_share or 1) < _FULL_SHARE


def _is_compute_bound(row: Row) -> bool:
    """Where memory binds, a better mix would gain nothing."""
    return not row.roofline or row.roofline.limit == "compute"


_LOOP_RULES: dict[CauseKind, Callable[[Loop, Row, Evidence], str]] = {
    "stride": _stride,
    "spills": _spills,
    "sums in memory": _sums_in_memory,
    "scalar": _scalar,
    "narrow vectors": _narrow,
    "latency": _latency,
}
