"""Joins the results of several shards, or of any runs of one commit, into one folder."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import UsageError
from ..matrix.identity import identity_of, key_of
from ..matrix.jobs import ROWS
from ..matrix.sharding import parse_shard
from ..results.file import COMPARISON_FILE, RESULTS_FILE, Results, load_results, write_results
from ..results.rows import Row
from ..runner.folders import claim_folder
from ..toolchain.context import Report
from . import findings

# Shards that differ in one of these have other rows, or rows with other figures.
_SELECTING_SETTINGS = ("check_only", "compile_only", "baselines")


def merge_results(folders: Sequence[Path], out: Path, report: Report) -> Results:
    parts = [load_results(folder) for folder in folders]
    sources = [Path(part.folder or "") for part in parts]
    _require_one_run(parts, sources)
    missing = _missing_shards(parts)
    _require_distinct_rows(parts)
    if missing:
        report(f"warning: the results lack shard {', '.join(missing)}, so they are incomplete")
    first = parts[0]
    rows = [
        replace(
            row, machine=row.machine or (None if part.machine == first.machine else part.machine)
        )
        for part in parts
        for row in part.rows
    ]
    merged = replace(
        first,
        created=min(part.created for part in parts),
        complete=not missing and all(part.complete for part in parts),
        suites=list(dict.fromkeys(name for part in parts for name in part.suites)),
        shard=None,
        sharded={},
        folder=str(out),
        rows=rows,
    )
    comparisons = [
        findings.load_comparison(x, y.created) for x, y in zip(sources, parts, strict=True)
    ]
    if inside := [x for x in sources if out.resolve().is_relative_to(x.resolve() / ROWS)]:
        raise UsageError(f"the output would overwrite {inside[0]}; choose another folder")
    with claim_folder(out, report, [source / RESULTS_FILE for source in sources]):
        for source in sources:
            if (source / ROWS).is_dir():
                shutil.copytree(source / ROWS, out / ROWS, symlinks=True, dirs_exist_ok=True)
        write_results(merged, out)
        if compared := [each for each in comparisons if each]:
            left = [row for x, y in zip(parts, comparisons, strict=True) if not y for row in x.rows]
            joined = _joined(compared, left, merged.created)
            findings.write_comparison(joined, out / COMPARISON_FILE)
    return merged


def _require_one_run(parts: Sequence[Results], sources: Sequence[Path]) -> None:
    if not parts:
        raise UsageError("there are no results to merge")
    for part, source in zip(parts, sources, strict=True):
        aspects = {"commit": (parts[0].revision, part.revision)}
        aspects["the edits"] = (str(parts[0].edited_files), str(part.edited_files))
        aspects["runtime"] = (parts[0].runtime.get("id"), part.runtime.get("id"))
        aspects |= {name: (parts[0].tools.get(name, x), x) for name, x in part.tools.items()}
        # Runners update their Python on their own schedule, and it times nothing.
        aspects.pop("python", None)
        for name, (one, other) in aspects.items():
            if one != other:
                raise UsageError(f"{sources[0]} has {name} {one}, but {source} has {other}")


def _require_distinct_rows(parts: Sequence[Results]) -> None:
    # Rows that differ only in their threads would share a folder.
    counts = Counter(key_of(row) for part in parts for row in part.rows)
    if twice := [identity for identity, count in counts.items() if count > 1]:
        raise UsageError(f"more than one of the folders has {twice[0]}")


def _missing_shards(parts: Sequence[Results]) -> list[str]:
    """Shards of several selections merge only if each of those is whole."""
    selections: dict[str, list[Results]] = {}
    for part in (each for each in parts if each.shard):
        selections.setdefault(repr(_selection(part)), []).append(part)
    for shards in selections.values():
        if missing := _lacking(shards):
            if others := [each[0] for each in selections.values() if each is not shards]:
                difference = _difference(shards[0], others[0])
                raise UsageError(f"the shards are of different selections: {difference}")
            return missing
    return []


def _selection(part: Results) -> dict[str, list[str]]:
    """The first release recorded only a shard's suites."""
    options = [f"--{x.replace('_', '-')}" for x in _SELECTING_SETTINGS if part.settings.get(x)]
    return {**(part.sharded or {"suite": sorted(part.suites)}), "option": options}


def _difference(one: Results, other: Results) -> str:
    selections = [_selection(one), _selection(other)]
    for aspect in {**selections[0], **selections[1]}:
        ours, theirs = ({*each.get(aspect, ())} for each in selections)
        for has, lacks, only in ((one, other, ours - theirs), (other, one, theirs - ours)):
            if only:
                return f"{has.folder} was run with the {aspect} {min(only)}, {lacks.folder} without"
    return f"{one.folder} and {other.folder} were selected with other words"


def _lacking(parts: Sequence[Results]) -> list[str]:
    shards = {parse_shard(part.shard) for part in parts if part.shard}
    counts = {count for _, count in shards}
    if len(counts) > 1:
        raise UsageError(f"the shards are out of different counts: {sorted(counts)}")
    return [f"{i}/{n}" for n in counts for i in range(1, n + 1) if (i, n) not in shards]


def _joined(
    parts: Sequence[findings.Comparison], uncompared: Sequence[Row], created: str
) -> findings.Comparison:
    notes = [note for part in parts for note in part.notes]
    notes += ["Some of the merged runs were not compared."] * bool(uncompared)
    found = [x for part in parts for x in part.findings] + [
        findings.Finding(row=identity_of(x), outcome="not compared", message="its run never was")
        for x in uncompared
    ]
    found.sort(key=lambda x: findings.OUTCOMES.index(x.outcome))
    return replace(parts[0], new_created=created, notes=list(dict.fromkeys(notes)), findings=found)
