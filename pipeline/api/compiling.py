"""`ukbench.compile_mlir`."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import RowError, UsageError
from ..core.forms import FORM
from ..core.ownership import Output
from ..core.runtimes import parse_runtime
from ..core.tensors import WEIGHTS_SCOPE
from ..core.variants import ON, parse_variant_name
from ..importing.opening import open_case
from ..ir.reader import needs_f64
from ..ir.sources import Source, read_source
from ..matrix.selection import Selection
from ..process.locks import hold_host
from ..targets import HOST, find_target
from ..targets.artifact import BINARY_FILE, LOG_FILE, Artifact
from ..targets.compiler import CompileRequest
from ..targets.user_flags import dump_here
from ..toolchain.context import Context, Report, open_context
from ..toolchain.settings import Settings
from ..workloads.cases import expand_table
from ..workloads.imported import escape
from .aliases import PathLike

# IREE writes a module as a zip file whose first member has this name, or as a bare FlatBuffer.
_MODULE_SIGNATURE = rb"PK\x03\x04.{26}module\.fb|.{8}IREE"


def compile_mlir(
    file: PathLike,
    output: PathLike,
    *,
    inputs: Sequence[str] = (),
    target: str = HOST.name,
    ukernels: str = ON,
    runtime: str | None = None,
    config: Mapping[str, object] | None = None,
    compile_flags: str | Sequence[str] = (),
    threads: int | None = None,
    timeout: float = Settings.timeout,
    iree_dir: PathLike | None = None,
    peano_dir: PathLike | None = None,
    vitis_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    rebuild: bool = False,
    tuning: bool = True,
    progress: Report | None = None,
) -> Artifact:
    """Write a module that stock IREE runs. Raises RowError if it does not compile.

    `inputs` size an ONNX model's dynamic axes. Its weights go beside the module, as a .irpa file.
    """
    file, output = Path(file), Path(output)
    written = Output(output, _MODULE_SIGNATURE, progress or (lambda _: None))
    written.require_free([file])
    weights = Output(output.with_suffix(".irpa"), b"IRPA", written.report)
    is_onnx = file.suffix.lower() == ".onnx"
    if is_onnx:
        weights.require_free([file])
    elif inputs:
        raise UsageError(f"--input sizes an ONNX model; {file} is compiled with its own sizes")
    device = find_target(target)
    variant = device.resolve_variant(parse_variant_name(ukernels))
    given = Selection(config=config or {}, compile_flags=compile_flags).given_config([target])
    options = device.own_config({**given, "flags": dump_here(given.get("flags", []))})
    if FORM.name in map(str.lower, config or {}):
        raise UsageError(f"form chooses among a case's own modules; {file} is compiled as it is")
    runtime = parse_runtime(runtime or device.runtimes[0])
    if reason := device.why_lacking(variant, runtime):
        raise RowError("unsupported", reason)
    settings = Settings(
        compile_only=True,
        threads=threads,
        timeout=timeout,
        iree_dir=iree_dir,
        peano_dir=peano_dir,
        vitis_dir=vitis_dir,
        cache_dir=cache_dir,
        rebuild=rebuild,
        tuning=tuning,
    )
    source = None if is_onnx else read_source(file)
    with (
        open_context(settings, progress) as context,
        hold_host(context.report),
        tempfile.TemporaryDirectory(prefix="ukbench-") as name,
    ):
        folder = Path(name)
        context.require_compiler()
        archive = None
        if source is None:
            source, archive = _import_onnx(file, inputs, folder, context)
        else:
            source = dataclasses.replace(source, keeps_f64=needs_f64(source, context))
        try:
            request = CompileRequest(
                source, variant, runtime, device.with_defaults(options), folder
            )
            artifact = device.compiler.compile(request, context)
        except RowError as error:
            if (folder / LOG_FILE).exists():
                context.report((folder / LOG_FILE).read_text(errors="replace").rstrip())
            raise RowError(error.status, error.message.replace("source.mlir", str(file))) from None
        written.write(folder / BINARY_FILE)
        notes = [artifact.note.replace("source.mlir", str(file))]
        if archive:
            weights.write(Path(archive))
            notes.append(f"run it with --parameters={WEIGHTS_SCOPE}={weights.path}")
    return replace(artifact, note="; ".join(filter(None, notes)))


def _import_onnx(
    file: Path, inputs: Sequence[str], folder: Path, context: Context
) -> tuple[Source, str | None]:
    """Also returns the file of its weights."""
    table = {"op": "onnx", "file": escape(str(file)), **({"inputs": [*inputs]} if inputs else {})}
    (case,) = expand_table(table)
    module = open_case(case, (), folder, context).module_for(None)
    return module.source, module.signature.weights
