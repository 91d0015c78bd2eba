"""The functions behind the command line, for use from Python. docs/api.md documents them."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from .cases import Cases, expand_cases
from .context import Report, open_context
from .errors import RowError, UsageError
from .files import write_atomically
from .forms import FORM, without_form
from .jobs import ROWS, Job
from .locks import hold_host
from .outputs import claim_folder
from .results import Results
from .runner import Plan, run_plan
from .settings import Settings
from .sources import Subject, check_source, read_source, signature_of
from .targets import Artifact, find_target
from .targets.base import BINARY_FILE, LOG_FILE, parse_runtime, parse_variant
from .targets.user_flags import dump_here
from .tracking.adding import Addition, add_to_matrix
from .tracking.selection import Selection


def list_jobs(cases: Cases | None = None, **selection: Any) -> list[Job]:
    """The rows that `run` would make. The keywords are the fields of `Selection`."""
    chosen = Selection(cases=cases, **selection)
    return chosen.jobs(chosen.load_matrix())


def run(
    cases: Cases | None = None,
    *,
    out: Path | str | None = None,
    mlir: Path | str | None = None,
    progress: Report | None = None,
    **options: Any,
) -> Results:
    """Compile, check and time. The other keywords are the fields of `Selection` and `Settings`."""
    selecting = {field.name for field in dataclasses.fields(Selection)}
    selection = Selection(cases=cases, **{k: v for k, v in options.items() if k in selecting})
    settings = Settings(**{k: v for k, v in options.items() if k not in selecting})
    matrix = selection.load_matrix()
    plan = Plan(selection.jobs(matrix), matrix.known_failures)
    with open_context(settings, progress) as context:
        if mlir is not None:
            chosen = {job.case for job in plan.jobs}
            if len(chosen) != 1:
                raise UsageError(f"--mlir stands in for one case, but {len(chosen)} are selected")
            if out and Path(mlir).resolve().is_relative_to(Path(out, ROWS).resolve()):
                raise UsageError(f"this run would move {mlir} aside; choose another --out")
            source = read_source(Path(mlir))
            with hold_host(context.report):
                signature = signature_of(source, chosen.pop().workload.signature, context)
            name = Path(mlir).name
            marked = [
                dataclasses.replace(job, config={**without_form(job.config), "mlir": name})
                for job in plan.jobs
            ]
            # The matrix's known failures are those of the generated module.
            plan = Plan(list(dict.fromkeys(marked)), (), Subject(source, signature))
        with claim_folder(Path(out) if out else None, context.report) as folder:
            return run_plan(plan, folder, context)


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
        check_source(source, context, "modules:verify")
        try:
            artifact = device.compile(source, variant, runtime, options, folder, context)
        except RowError as error:
            if (folder / LOG_FILE).exists():
                context.report((folder / LOG_FILE).read_text(errors="replace").rstrip())
            raise RowError(error.status, error.message.replace("source.mlir", str(file))) from None
        write_atomically(output, (folder / BINARY_FILE).read_bytes())
    return replace(artifact, note=artifact.note.replace("source.mlir", str(file)))


def add_cases(
    cases: Cases, *, suite: str = "default", matrix: Path | str | None = None
) -> Addition:
    """Track cases in a matrix file, keeping its comments and its layout."""
    return add_to_matrix(expand_cases(cases), suite, Path(matrix) if matrix else None)
