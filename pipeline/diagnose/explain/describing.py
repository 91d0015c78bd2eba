"""Writes one row's explanation: sentences first, and then the evidence."""

from collections.abc import Iterator

from ...core.parameters import format_values
from ...matrix.identity import identity_of, is_host
from ...results.formatting import (
    describe_pipes,
    format_bytes,
    format_figure,
    format_time,
    format_usage,
)
from ...results.rows import FAILURES, Row
from ...targets.artifact import SOURCE_FILE
from ...targets.rewriting import LOWERED_FILE
from .causes import dispatch_share, dispatches_of, find_causes, packing_share
from .evidence import L1_SETS, Evidence, Explanation, Loop

NO_CAUSE = "No cause of lost time was found."
_LISTED = 8
_BARS = " ▁▁▂▃▄▅▆▇█"
_LIMITS = {"dma": "its transfers", "fixed": "the fixed cost of a launch", "compute": "arithmetic"}


def describe(row: Row, evidence: Evidence) -> Explanation:
    causes = find_causes(row, evidence)
    verdict = [each.sentence for each in causes]
    if not causes and row.timing == "measured" and row.build and is_host(row.target):
        verdict = [NO_CAUSE]
    sections = {
        "Where the time goes": [*_time(row, evidence)],
        "The hot loop": [line for loop in _shown(evidence) for line in _loop(loop, evidence)],
        "What the compiler chose": [*_choices(row, evidence)],
        "The plan": [format_values(stage) for stage in row.plan],
        "What it uses": [*_resources(row)],
        "Not known": evidence.gaps,
    }
    return Explanation(
        row=identity_of(row),
        sentences=[*_opening(row), *verdict],
        causes=causes,
        sections={title: lines for title, lines in sections.items() if lines},
        evidence=evidence,
    )


def _opening(row: Row) -> Iterator[str]:
    if row.status in FAILURES:
        first_line = row.message.partition("\n")[0]
        yield f"It has no time, since it is {row.status}: {first_line}"
        yield "`ukbench shrink`, with the words that ran it, finds its smallest failing case."
    elif model := row.model:
        time = format_time(model.total_us)
        yield f"Its modelled time is {time}. The limit that binds is {_LIMITS[model.limit]}."
        if model.pipes_us:
            yield f"That model is unvalidated. By it, {describe_pipes(model)}."
            if (idle := 1 - max(model.pipes_us.values()) / model.total_us) > 0.5:
                yield f"Even that pipe waits for {idle:.0%} of the time."
    elif row.time_us:
        yield f"A call takes {format_time(row.time_us)}{_limit(row)}."
    elif bound := row.lower_bound:
        limit = "arithmetic" if (bound.compute_us or 0) > bound.memory_us else "memory"
        time = format_time(bound.time_us)
        yield f"It was not timed. The limit that binds is {limit}, which needs at least {time}."
    elif row.status == "ok":
        yield "It was checked, and not timed."
    else:
        yield f"It has no time: it is {row.status}{f' ({row.message})' * bool(row.message)}."
    if row.status == "ok" and row.checked != "binary" and row.message:
        yield f"Its row says: {row.message}."
    if spilled := row.counts.get("spilled bytes"):
        yield f"By ptxas, its kernel spills {spilled} bytes."


def _limit(row: Row) -> str:
    if not (roofline := row.roofline):
        return f", at {format_figure(row.gflops)} GFLOP/s" if row.gflops else ""
    if roofline.limit == "compute":
        ceiling = f"{format_figure(roofline.peak_gflops or 0)} GFLOP/s in {roofline.compute_type}"
    else:
        ceiling = f"{format_figure(max(roofline.working_set_gbs or 0, roofline.memory_gbs))} GB/s"
    percent = f"{roofline.percent:.2g}" if roofline.percent < 10 else f"{roofline.percent:.0f}"
    return f". The {roofline.limit} limit binds, and it reaches {percent}% of that ({ceiling})"


def _time(row: Row, evidence: Evidence) -> Iterator[str]:
    def line(time_us: float, total_us: float, what: str) -> str:
        return f"{format_time(time_us):>8} {time_us / total_us:4.0%}  {what}"

    if (model := row.model) and model.timeline:
        yield from (
            line(x, model.total_us, f"{name}, modelled") for name, x in model.pipes_us.items()
        )
        yield f"The longest traced program of {model.timeline.kernel}:"
        for name, ticks in model.timeline.pipes.items():
            bars = (_BARS[int(max(ticks[i : i + 2]))] for i in range(0, len(ticks), 2))
            yield f"{name:<14}|{''.join(bars)}|"
    elif model:
        parts = {"compute": model.compute_us, "dma": model.dma_us, "fixed": model.fixed_us}
        yield from (
            line(x, model.total_us, f"{_LIMITS[name]}, modelled") for name, x in parts.items()
        )
        yield f"Arithmetic overlaps with the transfers of {format_bytes(model.dma_bytes)}."
    dispatches, profile = dispatches_of(row, evidence), evidence.profile
    inside = sum(each.time_us for each in dispatches)
    if not (total := inside / (dispatch_share(evidence) or 1)):
        return
    yield from (line(x.time_us, total, f"{x.calls} x {x.name}") for x in dispatches[:_LISTED])
    if rest := dispatches[_LISTED:]:
        yield line(sum(x.time_us for x in rest), total, f"{len(rest)} more dispatches")
    if profile:
        yield line(total - inside, total, "the launch, and the time between dispatches")
        yield "These times are from another run of the same binary."
    if packing := packing_share(row, evidence) * dispatch_share(evidence):
        yield f"Packing and copies are {packing:.0%} of a call."


def _shown(evidence: Evidence) -> list[Loop]:
    """The hottest, and the hottest that multiplies."""
    hottest, multiplying = evidence.loops[:1], [x for x in evidence.loops if x.multiply_adds][:1]
    return hottest if hottest == multiplying else hottest + multiplying


def mix_of(loop: Loop) -> dict[str, int]:
    names = ("instructions", "multiply_adds", "loads", "stores", "shuffles", "spills", "reloads")
    return {name.replace("_", "-"): getattr(loop, name) for name in names}


def _loop(loop: Loop, evidence: Evidence) -> Iterator[str]:
    place = f"At {loop.address:x}{f' in {loop.function}' * bool(loop.function)}"
    if loop.share is None or not evidence.profile:
        yield f"{place}. It was not sampled: this is the loop that has the most products."
    else:
        yield f"{place}, with {loop.share:.0%} of {evidence.profile.samples} samples."
    width = f"Vectors of {loop.vector_bits} bits" if loop.vector_bits else "Scalar"
    yield f"{width}. In each pass:"
    yield "  " + ", ".join(
        f"{count} {name.removesuffix('s' * (count == 1))}" for name, count in mix_of(loop).items()
    )
    if loop.allowed_share:
        yield (
            f"Modelled, this mix allows at most {format_figure(100 * loop.allowed_share)}% of the "
            f"peak{loop.proviso}. Its {loop.bound} bind{'s' * (not loop.bound.endswith('s'))}."
        )
    if stride := loop.stride:
        yield f"A stride of {stride.bytes} bytes keeps it to {stride.sets} of L1's {L1_SETS} sets."
        if padding := evidence.padding:
            yield f"At {padding.case} it has {format_figure(padding.gain.ratio)}x the rate."
    yield from (f"  {line}" for line in loop.listing)
    if more := loop.instructions - len(loop.listing):
        yield f"  and {more} more"


def _choices(row: Row, evidence: Evidence) -> Iterator[str]:
    if not (build := row.build):
        return
    is_all_ours = row.rewrite and row.rewrite.taken and not row.rewrite.left
    if build.data_tiling is not None and not is_all_ours:
        yield f"Data tiling is {'on' if build.data_tiling else 'off'}."
    places = row.rewrite.places if row.rewrite else []
    names = [f"Ukernel for {x}" for x in places] or [f"Ukernel: {x}" for x in row.ukernels_used]
    yield from names[:_LISTED]
    yield from [f"and {len(names) - _LISTED} more"] * (len(names) > _LISTED)
    yield from _why_no_ukernel(row)
    yield from (f"{x}: {format_values(y)}" for x, y in [*build.kernel_parameters.items()][:_LISTED])
    order = [each.name for each in dispatches_of(row, evidence)]
    generated = [x for x in evidence.choices if not x.dispatch.startswith("ukbench_")]
    timed = [x for name in order for x in generated if x.dispatch == name]
    for each in (timed or generated)[:_LISTED]:
        line = f" ({LOWERED_FILE if places else SOURCE_FILE}:{each.line})" * bool(each.line)
        yield f"{each.dispatch}: {each.op}{line}"
        yield from [f"  {each.tiles}"] * bool(each.tiles)
    if not evidence.choices:
        yield from (f"Tile sizes: {each}" for each in build.tile_sizes[:_LISTED])


def _why_no_ukernel(row: Row) -> Iterator[str]:
    if row.role == "off":
        yield "No ukernel: the variant `off` allows none."
    elif row.rewrite:
        yield from (f"No ukernel for {each}" for each in row.rewrite.left[:_LISTED])
        if not (row.rewrite.taken or row.rewrite.left):
            yield "No ukernel: the module has no op that ukbench has one for."
    elif row.build and row.build.data_tiling is not None and not row.ukernel_kind:
        yield "No ukernel does its arithmetic: " + (
            "IREE has one only for an mmt4d, and only for some types."
            if row.build.data_tiling
            else "IREE's take only a matmul that is data-tiled."
        )


def _resources(row: Row) -> Iterator[str]:
    for name, usage in row.resources.items():
        yield f"{name}: {format_usage(usage)}, or {usage.used / usage.capacity:.0%}"
    yield from (f"{name}: {count}" for name, count in row.counts.items())
