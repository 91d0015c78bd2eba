"""Says what differs between two rows, which is where to look for the cause of a change."""

from collections.abc import Iterator, Mapping, Sequence

from ..core.parameters import format_values
from ..results.rows import Row
from ..targets.artifact import SOURCE_FILE
from ..targets.rewriting import LOWERED_FILE
from .retiming import Side


def explain(base: Side, new: Side) -> list[str]:
    before, after = base.row, new.row
    flags = [
        row.build.flags + row.build.timing_flags if row.build else [] for row in (before, after)
    ]
    # Only a row that was timed has run flags.
    run_flags = [
        row.run_flags if before.samples and after.samples else [] for row in (before, after)
    ]
    tiles = [row.build.tile_sizes if row.build else [] for row in (before, after)]
    return [
        *_sources(before.sources, after.sources),
        *_lists("options", *map(_options, (before, after))),
        *_lists("flags", *flags),
        *_lists("run flags", *run_flags),
        *_lists("ukernels", before.ukernels_used, after.ukernels_used),
        *(_lists("tile sizes", *tiles) if all(tiles) else ()),
        *_lists("tuning", *map(_tuning, (before, after))),
        *_values(_facts(before), _facts(after)),
        *_values(base.results.tools, new.results.tools),
    ]


def _options(row: Row) -> list[str]:
    chosen = {"variant": row.variant, "runtime": row.runtime, **row.config}
    return [format_values({name: x}) for name, x in chosen.items() if name != "flags"]


def _sources(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    changed = [name for name, digest in after.items() if before.get(name, digest) != digest]
    # The rewritten module, handed in as it was, is no change.
    if SOURCE_FILE in changed and after[SOURCE_FILE] == before.get(LOWERED_FILE):
        changed.remove(SOURCE_FILE)
    if changed:
        yield f"sources changed: {', '.join(changed)}"


def _tuning(row: Row) -> list[str]:
    return [*map(format_values, row.build.tuned.values())] if row.build else []


def _facts(row: Row) -> dict[str, object]:
    facts: dict[str, object] = {"ukernel kind": row.ukernel_kind}
    if build := row.build:
        facts |= {"dispatches": build.dispatches, "code bytes": build.code_bytes}
        facts |= {f"device {name}": x for name, x in build.device.items() if name != "features"}
    for stage in row.plan:
        facts |= {f"{stage['stage']} {name.replace('_', ' ')}": x for name, x in stage.items()}
    return facts | {f"{name} bytes": x.used for name, x in row.resources.items()} | row.counts


def _lists(name: str, before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    for verb, ours, theirs in (("gone", before, after), ("added", after, before)):
        if only := [each for each in ours if each not in theirs]:
            yield f"{name} {verb}: {' '.join(only)}"


def _values(before: Mapping[str, object], after: Mapping[str, object]) -> Iterator[str]:
    """Only the values that both sides have. A failed row has no build, for one."""
    for name, value in after.items():
        if None not in (before.get(name), value) and before[name] != value:
            yield f"{name}: {before[name]} -> {value}"
