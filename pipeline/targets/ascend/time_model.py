"""A case's modelled time, from its traced programs. No published time can validate it."""

import math
import statistics
from collections import defaultdict

from ...results.rows import Estimate, LowerBound, Timeline
from .chips import Chip
from .graph import Graph, Kernel
from .hivm.cores import CUBE_CORE
from .hivm.timeline import Spans
from .hivm.trace import CUBE, SCALAR, VECTOR
from .tracing import Tracing

# A timeline is drawn no finer than this.
_TICKS = 144


def _length(spans: Spans) -> float:
    return max((own[-1][1] for own in spans.values()), default=0)


def estimate_time(graph: Graph, tracing: Tracing, chip: Chip, bound: LowerBound) -> Estimate | None:
    """Launches run one after another, and a launch's programs in waves over the cores."""
    cycles_per_us, busy = 1e3 * chip.clock_ghz, defaultdict[str, float](float)
    totals = defaultdict[Kernel, float](float)
    longest: dict[Kernel, Spans] = {}
    moved = 0.0
    for place, launch in enumerate(graph.launches):
        traced = tracing.programs.get(launch.kernel, {})
        programs = traced[min(traced, key=lambda x: abs(x - place))] if traced else ()
        timed = [each.spans for each in programs if each.spans is not None]
        if not timed or len(timed) < len(programs):
            return None
        has_cube = any(pipe.core == CUBE_CORE for pipe in timed[0])
        waves = math.ceil(launch.programs / (chip.cube_cores * (1 if has_cube else 2)))
        longest[launch.kernel] = max([*timed, longest.get(launch.kernel, {})], key=_length)
        lengths = [*map(_length, timed)]
        totals[launch.kernel] += max(waves * statistics.fmean(lengths), *lengths)
        moved += launch.programs * statistics.fmean(each.global_bytes for each in programs)
        for pipe, own in (item for spans in timed for item in spans.items()):
            busy[str(pipe)] += waves * sum(y - x for x, y in own) / len(timed) / cycles_per_us
    kinds = {name: name.rpartition(" ")[2] for name in busy}
    compute_us = max((busy[x] for x in busy if kinds[x] in (CUBE, VECTOR, SCALAR)), default=0)
    dma_us = max((busy[x] for x in busy if kinds[x] not in (CUBE, VECTOR, SCALAR)), default=0)
    slowest = max(totals, key=totals.__getitem__)
    return Estimate(
        # The cores' rates add up to more than the memory's.
        total_us=max(sum(totals.values()) / cycles_per_us, bound.time_us),
        compute_us=compute_us,
        dma_us=dma_us,
        fixed_us=0,
        limit="compute" if compute_us >= dma_us else "dma",
        dma_bytes=round(moved),
        clock_ghz=chip.clock_ghz,
        bandwidth_gbs=chip.bandwidth_gbs,
        band_us=None,
        extrapolated=True,
        outside_data="no time of this compiler's output is published",
        is_validated=False,
        pipes_us=dict(sorted(busy.items(), key=lambda item: -item[1])),
        timeline=_timeline(slowest.name, longest[slowest], cycles_per_us),
    )


def _timeline(kernel: str, spans: Spans, cycles_per_us: float) -> Timeline:
    length, pipes = _length(spans), {}
    for pipe, own in sorted(spans.items()):
        shares = [0.0] * _TICKS
        for start, end in ((x * _TICKS / length, y * _TICKS / length) for x, y in own):
            for tick in range(int(start), min(math.ceil(end), _TICKS)):
                shares[tick] += min(end, tick + 1) - max(start, tick)
        pipes[str(pipe)] = "".join(str(math.ceil(9 * min(x, 1) - 1e-6)) for x in shares)
    return Timeline(kernel=kernel, time_us=length / cycles_per_us, pipes=pipes)
