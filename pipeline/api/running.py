"""The functions behind the command line, for use from Python. docs/api.md documents them."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ..core.errors import RowError, UsageError
from ..core.files import open_atomically, open_for_reading, write_atomically
from ..core.forms import FORM
from ..core.runtimes import parse_runtime
from ..core.variants import parse_variant_name
from ..gate.comparing import Gate
from ..gate.findings import Comparison, write_comparison
from ..gate.merging import merge_results
from ..importing.model import shapes_of
from ..importing.opening import require_readable
from ..ir.reader import needs_f64
from ..ir.sources import read_source
from ..matrix.adding import Addition, add_to_matrix
from ..matrix.jobs import ROWS, Job
from ..matrix.rules import parse_threshold
from ..matrix.selection import Selection
from ..matrix.tracked import load_matrix
from ..process.host import MAX_THREADS
from ..process.locks import hold_host
from ..remote.bundles.building import holds_binaries, write_bundle
from ..remote.bundles.opening import bundle_named, open_bundle
from ..remote.cluster.connecting import connect
from ..results.file import COMPARISON_FILE, RESULTS_FILE, Results, load_results
from ..runner.folders import claim_folder, newest_folder
from ..runner.planning import open_plan
from ..runner.resuming import earlier_run
from ..runner.running import run_plan
from ..targets import HOST, Artifact, find_target
from ..targets.artifact import BINARY_FILE, LOG_FILE
from ..targets.compiler import CompileRequest
from ..targets.user_flags import dump_here
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings
from ..tuning.searching import Tuned, tune_case
from ..workloads.cases import Case, Cases, expand_cases
from ..workloads.imported import Imported, Model, file_entry

DEFAULT_THRESHOLD = 5.0
DEFAULT_GATE_BUDGET = 10.0
DEFAULT_TUNING_BUDGET = 60.0


def list_jobs(cases: Cases | None = None, **selection: Any) -> list[Job]:
    """The rows that `run` would make. The keywords are the fields of `Selection`."""
    chosen = Selection(cases=cases, **selection)
    return chosen.jobs(chosen.load_matrix())


def run(
    cases: Cases | None = None,
    *,
    out: Path | str | None = None,
    mlir: Path | str | None = None,
    resume: bool = False,
    scheduler: str | None = None,
    progress: Report | None = None,
    **options: Any,
) -> Results:
    """Compile, check and time. The other keywords are the fields of `Selection` and `Settings`."""
    selection, settings = _split_options(cases, options)
    module, file = Path(mlir) if mlir else None, bundle_named(cases)
    if resume and not out:
        out = newest_folder()
        if (out / RESULTS_FILE).exists() and load_results(out).complete:
            raise UsageError(f"the newest run, {out}, is complete")
    if module and out and module.resolve().is_relative_to(Path(out, ROWS).resolve()):
        raise UsageError(f"this run would move {mlir} aside; choose another --out")
    if file and (module or scheduler):
        raise UsageError(f"{file} runs as it is and where it is, without --mlir or --scheduler")
    with contextlib.ExitStack() as stack:
        # The threads of a cluster's rows are those of its workers.
        own = dataclasses.replace(settings, threads=None) if scheduler else settings
        context = stack.enter_context(open_context(own, progress))
        context = dataclasses.replace(context, settings=settings)
        if file:
            stream = stack.enter_context(open_for_reading(file))
            plan, context = stack.enter_context(open_bundle(stream, str(file), selection, context))
        else:
            context.require_compiler()
            plan = stack.enter_context(open_plan(selection, module, context))
        spread = stack.enter_context(connect(scheduler, context)) if scheduler else None
        earlier = earlier_run(Path(out), plan, context) if resume and out else None
        claim = claim_folder(Path(out) if out else None, context.report, resume=resume)
        folder = stack.enter_context(claim)
        return run_plan(plan, folder, context, earlier, spread)


def bundle(
    cases: Cases | None = None,
    *,
    output: Path | str,
    mlir: Path | str | None = None,
    progress: Report | None = None,
    **options: Any,
) -> Results:
    """Compile into a file that `run` takes on another machine. None is written for no binary."""
    selection, settings = _split_options(cases, options)
    threads, output = settings.threads, Path(output)
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"--threads must be from 1 to {MAX_THREADS}, not {threads}")
    if file_entry(output.name):
        raise UsageError(f"{output} would be taken for a source file; name it like rows.ukb")
    if output.is_dir() or not output.resolve().parent.is_dir():
        raise UsageError(f"cannot write {output}: it is a folder, or its folder does not exist")
    with (
        open_context(dataclasses.replace(settings, threads=None), progress) as context,
        tempfile.TemporaryFile() as scratch,
    ):
        context.require_compiler()
        # The other machine may have more cores than this one.
        context = dataclasses.replace(context, cpus=(*range(threads or len(context.cpus)),))
        with open_plan(selection, Path(mlir) if mlir else None, context) as plan:
            results = write_bundle(plan, scratch, context)
        if holds_binaries(results):
            scratch.seek(0)
            with open_atomically(output) as file:
                shutil.copyfileobj(scratch, file)
    return results


def tune(
    cases: Cases | None = None,
    *,
    budget: float = DEFAULT_TUNING_BUDGET,
    progress: Report | None = None,
    finished: Callable[[Tuned], None] = lambda _: None,
    **options: Any,
) -> list[Tuned]:
    """Search each case's CPU ukernels for `budget` seconds, and store what wins."""
    fixed = {"target": "cpu", "ukernels": "custom", "runtime": "prebuilt", "dispatches": False}
    selection, settings = _split_options(
        cases, {"check_runs": 2, **options, **fixed, "budget": budget}
    )
    with open_context(settings, progress) as context:
        context.require_compiler()
        with open_plan(selection, None, context) as plan:
            outcomes = []
            for index, job in enumerate(plan.jobs):
                context.report(f"[{index + 1}/{len(plan.jobs)}] tuning {job.case} on cpu")
                outcomes.append(tune_case(job, plan, budget, context))
                finished(outcomes[-1])
    return outcomes


def _split_options(cases: Cases | None, options: Mapping[str, Any]) -> tuple[Selection, Settings]:
    selecting = {field.name for field in dataclasses.fields(Selection)}
    selection = Selection(cases=cases, **{k: v for k, v in options.items() if k in selecting})
    return selection, Settings(**{k: v for k, v in options.items() if k not in selecting})


def compare(
    base: Path | str,
    new: Path | str,
    *,
    matrix: Path | str | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    budget: float = DEFAULT_GATE_BUDGET,
    retime_identical: bool = False,
    progress: Report | None = None,
) -> Comparison:
    """Judge the run in `new` against that in `base`, and write comparison.json beside it."""
    try:
        parse_threshold(threshold)
    except UsageError as error:
        raise UsageError(f"--threshold {error}") from None
    before, after = load_results(base), load_results(new)
    if not matrix and after.matrix and not Path(after.matrix).is_file():
        raise UsageError(
            f"{new} ran with the matrix {after.matrix}, which is not here. Its rules are part of "
            "the gate, so name it with --matrix"
        )
    matrix = matrix or after.matrix
    tracked = load_matrix(Path(matrix) if matrix else None)
    with open_context(Settings(budget=budget), progress, share_workers=True) as context:
        gate = Gate(before, after, tracked, context, threshold, budget, retime_identical)
        comparison = gate.compare()
    write_comparison(comparison, Path(after.folder or "", COMPARISON_FILE))
    return comparison


def merge(
    folders: Sequence[Path | str], out: Path | str, *, progress: Report | None = None
) -> Results:
    """Join shards, with their rows' folders and their comparisons."""
    return merge_results([*map(Path, folders)], Path(out), progress or (lambda _: None))


def compile_mlir(
    file: Path | str,
    output: Path | str,
    *,
    target: str = HOST.name,
    ukernels: str = "on",
    runtime: str | None = None,
    config: Mapping[str, object] | None = None,
    compile_flags: str | Sequence[str] = (),
    progress: Report | None = None,
    **settings: Any,
) -> Artifact:
    """Write a module that stock IREE runs. Raises RowError if it does not compile."""
    file, output = Path(file), Path(output)
    if output.resolve() == file.resolve():
        raise UsageError(f"the output would overwrite its own source, {file}")
    if not output.resolve().parent.is_dir():
        raise UsageError(f"cannot write {output}: its folder does not exist")
    device = find_target(target)
    variant = device.resolve_variant(parse_variant_name(ukernels))
    given = Selection(config=config or {}, compile_flags=compile_flags).given_config([target])
    options = device.own_config({**given, "flags": dump_here(given.get("flags", []))})
    if FORM.name in map(str.lower, config or {}):
        raise UsageError(f"form chooses among a case's own modules; {file} is compiled as it is")
    runtime = parse_runtime(runtime or device.runtimes[0])
    if reason := device.why_lacking(variant, runtime):
        raise RowError("unsupported", reason)
    source = read_source(file)
    with (
        open_context(
            Settings(**{**settings, "check_only": False, "compile_only": True}), progress
        ) as context,
        hold_host(context.report),
        tempfile.TemporaryDirectory(prefix="ukbench-") as name,
    ):
        folder = Path(name)
        context.require_compiler()
        keeps_f64 = needs_f64(source, context)
        source = dataclasses.replace(source, keeps_f64=keeps_f64)
        try:
            request = CompileRequest(
                source, variant, runtime, device.with_defaults(options), folder
            )
            artifact = device.compiler.compile(request, context)
        except RowError as error:
            if (folder / LOG_FILE).exists():
                context.report((folder / LOG_FILE).read_text(errors="replace").rstrip())
            raise RowError(error.status, error.message.replace("source.mlir", str(file))) from None
        write_atomically(output, (folder / BINARY_FILE).read_bytes())
    return replace(artifact, note=artifact.note.replace("source.mlir", str(file)))


def add_cases(
    cases: Cases,
    *,
    suite: str = "default",
    matrix: Path | str | None = None,
    shapes: bool = False,
    progress: Report | None = None,
) -> Addition:
    """Track cases in a matrix file, keeping its comments and its layout."""
    chosen = expand_cases(cases)
    if shapes:
        chosen = [shape for case in chosen for shape in _shapes(case, progress)]
    elif files := [case for case in chosen if isinstance(case.spec, Imported)]:
        # One that cannot be read would stop every later run of its suite.
        with open_context(Settings(), progress) as context:
            context.require_compiler()
            for case in files:
                require_readable(case, context)
    return add_to_matrix(chosen, suite, Path(matrix) if matrix else None)


def _shapes(case: Case, progress: Report | None) -> list[Case]:
    if not isinstance(op := case.spec, Model):
        raise UsageError(f"--shapes takes a model, as in model.py:build, not {case}")
    with open_context(Settings().allowing(op.time_allowance), progress) as context:
        return shapes_of(op, case.root, context)
