"""Turns a bundle back into a plan, or refuses it if this machine cannot run it."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from ...core.errors import RowError, UsageError
from ...core.runtimes import parse_runtime
from ...core.variants import parse_kernel_name, parse_variant_name
from ...importing.opened import UserProgram
from ...matrix.identity import is_host
from ...matrix.jobs import Job
from ...matrix.known_failures import KnownFailure
from ...matrix.matching import matches
from ...matrix.selection import Selection, split_list
from ...matrix.sharding import describe_jobs
from ...process.host import choose_cpus
from ...runner.planning import RunPlan
from ...runner.provenance import tool_versions
from ...runner.stages import Precompiled
from ...targets import find_target
from ...toolchain.context import Context
from ...workloads import find_op
from ...workloads.cases import Case, Cases, expand_table
from ...workloads.imported import Imported, file_entry
from .archive import below, unpack
from .building import runtime_version
from .manifest import Entry, Manifest, read_manifest
from .programs import load_program

_COMPILING_TOOLS = ("iree-compile", "ziglang")


def bundle_named(cases: Cases | None) -> Path | None:
    """A bundle may have any name but that of an MLIR or a Python file."""
    if not isinstance(cases, str | Path) or file_entry(text := str(cases)):
        return None
    if os.path.isfile(text):  # noqa: PTH113 - never raises
        return Path(text)
    if text.count(".ukb") > 1:
        raise UsageError("run one bundle at a time; `ukbench merge` joins their results")
    is_one_path = len(text.split()) == 1 and "=" not in text and bool({*text} & {*"./"})
    return Path(text) if is_one_path or text.endswith(".ukb") else None


@contextlib.contextmanager
def open_bundle(
    file: BinaryIO, name: str, selection: Selection, context: Context, as_whole: bool = True
) -> Iterator[tuple[RunPlan, Context]]:
    """With `as_whole`, one row that cannot run here refuses the bundle. Else it fails alone."""
    if selection.suite or selection.config or selection.compile_flags or selection.flag_sets:
        raise UsageError(f"{name} is compiled, so it takes no --suite, --config or --compile-flag")
    if selection.kernels:
        raise UsageError(f"{name} is compiled; give --kernel to `ukbench bundle`")
    with tempfile.TemporaryDirectory(prefix="ukbench-") as scratch:
        unpack(file, name, Path(scratch))
        manifest = read_manifest(Path(scratch), name)
        entries = {_job(entry, manifest, name): entry for entry in manifest.entries}
        chosen = _selected([*entries], selection, name)
        entries = {job: entries[job] for job in selection.share_of(chosen)}
        if not manifest.entries and not manifest.shard:
            raise UsageError(f"{name} holds no rows")
        if as_whole and not context.settings.compile_only:
            _require_runnable(manifest, entries, name, context)
        tools = {x: manifest.tools[x] for x in _COMPILING_TOOLS if x in manifest.tools}
        selected = {
            "commit": manifest.commit,
            "edited_files": manifest.edited_files,
            "tools": tool_versions(context) | tools,
            "matrix": selection.matrix and str(Path(selection.matrix).absolute()),
            "suites": manifest.suites,
            "shard": selection.canonical_shard or manifest.shard,
            "sharded": _sharded(manifest, chosen, selection),
        }
        plan = RunPlan(
            [*entries],
            [known for pair in entries.items() for known in _known_failures(*pair)],
            selected=selected,
            programs=_programs(entries, Path(scratch), name),
            precompiled={job: _built(entry, Path(scratch), name) for job, entry in entries.items()},
        )
        yield plan, _with_threads(manifest.threads, plan.jobs, context)


def _job(entry: Entry, manifest: Manifest, name: str) -> Job:
    """The entry's fields will name a folder, so each is parsed as if a user had typed it."""
    try:
        (case,) = expand_table({"op": entry.op, **entry.params})
        target = find_target(entry.target)
        config = {**entry.config, **target.own_config(entry.config)}
        kernels = map(parse_kernel_name, manifest.kernels)
        variant = target.resolve_variant(parse_variant_name(entry.variant, kernels))
        runtime = parse_runtime(entry.runtime)
    except (UsageError, ValueError) as error:
        raise UsageError(f"{name} has a row that this ukbench cannot read: {error}") from None
    variant = dataclasses.replace(variant, kernel=manifest.kernels.get(variant.name))
    return Job(case, target.name, variant, config, runtime)


def _selected(jobs: list[Job], selection: Selection, name: str) -> list[Job]:
    targets = [find_target(each).name for each in split_list(selection.target)]
    kernels = {job.variant.name for job in jobs if job.variant.kernel}
    variants = [parse_variant_name(x, sorted(kernels)) for x in split_list(selection.ukernels)]
    runtimes = [*map(parse_runtime, split_list(selection.runtime))]
    chosen = [
        job
        for job in jobs
        if matches(job.case, selection.keyword)
        and job.target in (targets or [job.target])
        and find_target(job.target).selects(variants, job.variant)
        and job.runtime in (runtimes or [job.runtime])
    ]
    if jobs and not chosen:
        raise UsageError(f"none of the {len(jobs)} rows of {name} is selected")
    return chosen


def _sharded(manifest: Manifest, chosen: list[Job], selection: Selection) -> dict[str, list[str]]:
    if selection.shard:
        return describe_jobs(chosen)
    if not manifest.shard:
        return {}
    # The bundle is one shard, so the other shards' rows are not at hand.
    narrowing = {
        "-k": selection.keyword.split(),
        "--target": split_list(selection.target),
        "--ukernels": split_list(selection.ukernels),
        "--runtime": split_list(selection.runtime),
    }
    return manifest.sharded | {option: words for option, words in narrowing.items() if words}


def _require_runnable(
    manifest: Manifest, entries: dict[Job, Entry], name: str, context: Context
) -> None:
    own = runtime_version(context)
    if manifest.needs_iree_dir and context.toolchain.is_bundled:
        raise UsageError(f"{name} needs --iree-dir, with the IREE build {manifest.runtime}")
    if own.split()[0] != manifest.runtime.split()[0] or (
        manifest.needs_iree_dir and own != manifest.runtime
    ):
        raise UsageError(f"{name} was built for IREE runtime {manifest.runtime}, not for {own}")
    # The rows of a config were compiled for one device.
    samples = {
        (job.target, str(entry.artifact.build.device)): entry.artifact
        for job, entry in entries.items()
        if entry.artifact
    }
    for (target, _), artifact in samples.items():
        if reason := find_target(target).runner.why_unrunnable(artifact, context):
            has_others = any(job.target != target for job in entries)
            hint = "; --target picks its other rows" * has_others
            raise UsageError(f"{name} cannot run here: {reason}{hint}")


def _with_threads(planned: int, jobs: Sequence[Job], context: Context) -> Context:
    if context.settings.threads is None:
        with contextlib.suppress(UsageError):
            context = dataclasses.replace(context, cpus=choose_cpus(planned))
    has_planned = any(is_host(job.target) and job.variant.role == "custom" for job in jobs)
    if has_planned and planned != len(context.cpus):
        context.report(
            f"warning: its ukernels split their work for {planned} threads, and run on "
            f"{len(context.cpus)}; `ukbench bundle` takes --threads"
        )
    return context


def _known_failures(job: Job, entry: Entry) -> Iterator[KnownFailure]:
    for error, reason in entry.known_failures:
        row = (job.target,), (job.variant.name,), (job.runtime,)
        yield KnownFailure(frozenset([job.case]), *row, job.config, error, reason)


def _failure(entry: Entry) -> RowError:
    return RowError(*entry.failure or ("compile-error", "the bundle has no binary for it"))


def _programs(
    entries: dict[Job, Entry], folder: Path, name: str
) -> dict[Case, UserProgram | RowError]:
    cases = {job.case: x for job, x in entries.items() if issubclass(find_op(x.op), Imported)}
    try:
        return {
            case: load_program(below(folder, x.program, name)) if x.program else _failure(x)
            for case, x in cases.items()
        }
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UsageError(f"{name} is damaged: {error}") from None


def _built(entry: Entry, folder: Path, name: str) -> Precompiled:
    own = below(folder, entry.folder, name) if entry.folder else None
    if (entry.artifact and not own) or (own and not own.is_dir()):
        raise UsageError(f"{name} is damaged: it lacks the folder of a row")
    return Precompiled(entry.artifact or _failure(entry), own, entry.outputs)
