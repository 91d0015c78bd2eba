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
from ..results.file import COMPARISON_FILE, Results, load_results, write_results
from ..results.rows import Row
from ..runner.folders import claim_folder
from ..toolchain.context import Report
from . import findings


def merge_results(folders: Sequence[Path], out: Path, report: Report) -> Results:
    parts = [load_results(folder) for folder in folders]
    sources = [Path(part.folder or "") for part in parts]
    _require_one_run(parts, sources, out)
    missing = _missing_shards(parts)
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
        folder=str(out),
        rows=rows,
    )
    comparisons = [
        findings.load_comparison(x, y.created) for x, y in zip(sources, parts, strict=True)
    ]
    with claim_folder(out, report):
        for source in sources:
            if (source / ROWS).is_dir():
                shutil.copytree(source / ROWS, out / ROWS, symlinks=True, dirs_exist_ok=True)
        write_results(merged, out)
        if compared := [each for each in comparisons if each]:
            left = [row for x, y in zip(parts, comparisons, strict=True) if not y for row in x.rows]
            joined = _joined(compared, left, merged.created)
            findings.write_comparison(joined, out / COMPARISON_FILE)
    return merged


def _require_one_run(parts: Sequence[Results], sources: Sequence[Path], out: Path) -> None:
    if not parts:
        raise UsageError("there are no results to merge")
    for part, source in zip(parts, sources, strict=True):
        if out.resolve() == source.resolve() or out.resolve().is_relative_to(
            source.resolve() / ROWS
        ):
            raise UsageError(f"the output would overwrite {source}; choose another folder")
        aspects = {"commit": (parts[0].commit, part.commit)}
        aspects["runtime"] = (parts[0].runtime.get("id"), part.runtime.get("id"))
        aspects |= {name: (parts[0].tools.get(name, x), x) for name, x in part.tools.items()}
        # Runners update their Python on their own schedule, and it times nothing.
        aspects.pop("python", None)
        for name, (one, other) in aspects.items():
            if one != other:
                raise UsageError(f"{sources[0]} has {name} {one}, but {source} has {other}")
    # Rows that differ only in their threads would share a folder.
    counts = Counter(key_of(row) for part in parts for row in part.rows)
    if twice := [identity for identity, count in counts.items() if count > 1]:
        raise UsageError(f"more than one of the folders has {twice[0]}")


def _missing_shards(parts: Sequence[Results]) -> list[str]:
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
