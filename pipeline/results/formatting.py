"""How tables and benchmarks write times, ratios and sizes."""

from .rows import Change, Estimate, Rewrite, Roofline, Row, Speedup, Usage

# An interval whose ends are further apart than this factor says nothing.
_WIDEST_INTERVAL = 1000
_TOO_FEW = "too few loads"


def format_figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def format_time(time_us: float) -> str:
    value, unit = next(
        (time_us / scale, unit)
        for scale, unit in ((1e6, "s"), (1e3, "ms"), (1, "us"))
        if time_us >= scale or scale == 1
    )
    return f"{format_figure(value)} {unit}"


def format_speedup(speedup: Speedup) -> str:
    interval = speedup.interval
    spread = " to ".join(map(format_figure, interval)) if interval else "one load"
    if interval and interval[1] > _WIDEST_INTERVAL * interval[0]:
        spread = _TOO_FEW
    return f"{format_figure(speedup.ratio)}x ({spread})"


def format_change(change: Change) -> str:
    spread = " to ".join(f"{end:+.1f}" for end in change.interval or ()) or "one pair"
    if change.interval and 100 + change.interval[1] > _WIDEST_INTERVAL * (100 + change.interval[0]):
        spread = _TOO_FEW
    return f"{change.percent:+.1f}% ({spread})"


def format_usage(usage: Usage) -> str:
    return f"{format_figure(usage.used / 1024)} of {usage.capacity / 1024:g} KiB"


def format_share(roofline: Roofline) -> str:
    percent = f"{roofline.percent:.0f}" if roofline.percent >= 9.95 else f"{roofline.percent:.2g}"
    return f"{percent}% {roofline.limit}{' (fault)' * roofline.is_fault}"


def describe_rewrite(rewrite: Rewrite) -> str:
    found = rewrite.taken + len(rewrite.left)
    return f"the rewrite took {rewrite.taken} of {found} op{'s' * (found > 1)}" if found else ""


def format_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def describe_tiling(row: Row) -> str:
    """Which setting IREE's own code was built with. Empty where ukernels do the work."""
    if row.build is None or row.build.data_tiling is None or row.ukernels_used:
        return ""
    return "data tiling" if row.build.data_tiling else "no data tiling"


def describe_pipes(model: Estimate) -> str:
    (busiest, time_us), *others = model.pipes_us.items()
    next_ones = ", ".join(f"{name} ~{format_time(x)}" for name, x in others[:3])
    return f"the busiest pipe is {busiest}, for ~{format_time(time_us)}; then {next_ones}"
