"""The functions behind the command line, for use from Python. docs/api.md documents them."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .cases import Case, Cases, expand_cases
from .context import Report, open_context
from .errors import RowError, UsageError
from .files import write_atomically
from .forms import FORM, without_form
from .gate.comparing import Gate
from .gate.findings import FILE_NAME as COMPARISON_FILE
from .gate.findings import Comparison, write_comparison
from .importing.model import shapes_of
from .importing.opening import open_cases, require_readable
from .jobs import ROWS, Job
from .locks import hold_host
from .merging import merge_results
from .outputs import claim_folder, newest_folder
from .provenance import empty_results
from .results import FILE_NAME, Results, load_results
from .runner import Plan, run_plan
from .settings import Settings
from .sources import Subject, check_source, read_source, signature_of
from .targets import Artifact, find_target
from .targets.base import BINARY_FILE, LOG_FILE, parse_runtime, parse_variant
from .targets.user_flags import dump_here
from .tracking.adding import Addition, add_to_matrix
from .tracking.matrix import load_matrix
from .tracking.rules import parse_threshold
from .tracking.selection import Selection
from .tracking.sharding import parse_shard
from .workloads.imported import Imported, Model

DEFAULT_THRESHOLD = 5.0
DEFAULT_GATE_BUDGET = 10.0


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
    progress: Report | None = None,
    **options: Any,
) -> Results:
    """Compile, check and time. The other keywords are the fields of `Selection` and `Settings`."""
    selecting = {field.name for field in dataclasses.fields(Selection)}
    selection = Selection(cases=cases, **{k: v for k, v in options.items() if k in selecting})
    settings = Settings(**{k: v for k, v in options.items() if k not in selecting})
    matrix = selection.load_matrix()
    shard = "{}/{}".format(*parse_shard(selection.shard)) if selection.shard else None
    selected = {
        "matrix": str(matrix.path.absolute()),
        "suites": selection.suite_names,
        "shard": shard,
    }
    plan = Plan(selection.jobs(matrix), matrix.known_failures, selected=selected)
    if resume and not out:
        out = newest_folder()
        if (out / FILE_NAME).exists() and load_results(out).complete:
            raise UsageError(f"the newest run, {out}, is complete")
    if mlir is not None and any(isinstance(job.case.spec, Imported) for job in plan.jobs):
        raise UsageError("--mlir stands in for a generated module, not for a file's own")
    with open_context(settings, progress) as context, open_cases(plan.jobs, context) as opened:
        plan = dataclasses.replace(plan, opened=opened)
        if mlir is not None:
            chosen = {job.case for job in plan.jobs}
            if len(chosen) != 1:
                raise UsageError(f"--mlir stands in for one case, but {len(chosen)} are selected")
            if out and Path(mlir).resolve().is_relative_to(Path(out, ROWS).resolve()):
                raise UsageError(f"this run would move {mlir} aside; choose another --out")
            source = read_source(Path(mlir))
            with hold_host(context.report):
                signature = signature_of(source, chosen.pop().workload.signature, context)
            source = dataclasses.replace(source, keeps_f64=signature.has_f64)
            name = Path(mlir).name
            marked = [
                dataclasses.replace(job, config={**without_form(job.config), "mlir": name})
                for job in plan.jobs
            ]
            # The matrix's known failures are those of the generated module.
            plan = Plan(list(dict.fromkeys(marked)), (), Subject(source, signature), selected)
        with claim_folder(Path(out) if out else None, context.report, resume=resume) as folder:
            if not resume:
                return run_plan(plan, folder, context)
            # A run that was stopped before its first row has left no file.
            has_rows = (folder / FILE_NAME).exists()
            earlier = (
                load_results(folder) if has_rows else replace(empty_results(context), shard=shard)
            )
            return run_plan(plan, folder, context, earlier)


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
    if not matrix and after.matrix and Path(after.matrix).is_file():
        matrix = after.matrix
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
    target: str = "cpu",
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
    variant = device.resolve_variant(parse_variant(ukernels))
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
        keeps_f64 = check_source(source, context, "modules:exposes_f64")
        source = dataclasses.replace(source, keeps_f64=keeps_f64)
        try:
            artifact = device.compile(source, variant, runtime, options, folder, context)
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
            for case in files:
                require_readable(case, context)
    return add_to_matrix(chosen, suite, Path(matrix) if matrix else None)


def _shapes(case: Case, progress: Report | None) -> list[Case]:
    if not isinstance(op := case.spec, Model):
        raise UsageError(f"--shapes takes a model, as in model.py:build, not {case}")
    with open_context(Settings().allowing(op.time_allowance), progress) as context:
        return shapes_of(op, case.root, context)
