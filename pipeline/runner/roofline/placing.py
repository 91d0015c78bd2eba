"""Holds a measured row to the ceilings: which one binds, and how near the row comes."""

from msgspec.structs import replace

from ...core.errors import RowError
from ...results.rows import Roofline, Row
from ...workloads import Workload
from .ceilings import COMPUTE_TYPES, Ceilings

# Clocks drift by a few percent between a probe and a row.
_FAULT_PERCENT = 105


def with_roofline(row: Row, workload: Workload, ceilings: Ceilings) -> Row:
    if row.timing != "measured":
        return row
    try:
        roofline = _place(row, workload, ceilings, afresh=False)
        if roofline.percent > 100:
            # The ceiling may date from a busier moment.
            roofline = _place(row, workload, ceilings, afresh=True)
    except RowError:
        return row
    if roofline.percent <= _FAULT_PERCENT:
        return replace(row, roofline=roofline)
    share = f"{roofline.percent:.0f}% of the {roofline.limit} ceiling"
    feature = roofline.limit == "compute" and ceilings.unprobed_feature(roofline.compute_type or "")
    if feature:
        note = f"{share}, which was measured without this CPU's {feature}"
    else:
        note = f"a fault of measurement: {share}. Work may have been folded away or skipped"
    message = "; ".join(filter(None, [note, row.message]))
    return replace(row, message=message, roofline=replace(roofline, is_fault=not feature))


def _place(row: Row, workload: Workload, ceilings: Ceilings, afresh: bool) -> Roofline:
    flops, traffic = workload.flops, workload.traffic_bytes
    dtype = workload.compute_type if flops and workload.compute_type in COMPUTE_TYPES else None
    peak = ceilings.gflops(dtype, afresh) if dtype else None
    compute_ns = flops / peak if peak else 0
    # Memory is the slowest level. Where even it keeps up, no other needs measuring.
    memory_gbs, own_gbs = ceilings.gbs(ceilings.memory_sweep), None
    if traffic / memory_gbs > compute_ns:
        own_gbs = ceilings.gbs(traffic if row.cache == "warm" else ceilings.memory_sweep, afresh)
    traffic_ns = traffic / max(own_gbs or 0, memory_gbs)
    is_cached = row.cache == "warm" and row.fits_in_cache
    return Roofline(
        percent=100 * max(compute_ns, traffic_ns) / (1e3 * (row.time_us or 0)),
        limit="compute" if compute_ns >= traffic_ns else "cache" if is_cached else "memory",
        intensity=flops / traffic,
        compute_type=dtype,
        peak_gflops=peak,
        memory_gbs=memory_gbs,
        working_set_gbs=own_gbs,
        is_fault=False,
    )
