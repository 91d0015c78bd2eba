"""Compiles MLIR for the CPU, through the cache, and records what the binary holds."""

import hashlib
import uuid
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...assets import UKERNELS
from ...cache import digest_file
from ...context import Context
from ...errors import RowError, UsageError
from ...libraries import installed_version
from ...parameters import Values
from ...results import Build, Rewrite
from ...sources import KEEP_F64, Source, ask_mlir, converted_text
from ..base import BINARY_FILE, REBUILT_BINARY, SOURCE_FILE, STREAMED, Artifact
from ..building import RECORD_AT_EACH_CALL, cached_artifact, compile_module, dump_folder
from ..steps import BuildSteps
from ..user_flags import anchor_paths
from .evidence import count_dispatches, replays_commands, tile_sizes, ukernel_kind, ukernels_in
from .families import choose_family
from .kernels import build_kernels
from .planning import plan_kernel
from .processor import Processor, resolve_processor

_LOWERED_FILE = "lowered.mlir"
_MAX_REASONS = 10
_STATISTICS = ".statistics.json"


def device_flags(cpu: str) -> list[str]:
    return [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-cpu={cpu}",
    ]


def compile_for_cpu(
    source: Source, variant: str, runtime: str, config: Values, folder: Path, context: Context
) -> Artifact:
    extra_flags, named_files = anchor_paths(config["flags"])
    flags = [
        *device_flags(config["cpu"]),
        f"--iree-opt-data-tiling={str(config['data_tiling']).lower()}",
        f"--iree-llvmcpu-enable-ukernels={'all' if variant == 'builtin' else 'none'}",
        *(RECORD_AT_EACH_CALL if runtime == STREAMED else ()),
        *[KEEP_F64] * source.keeps_f64,
        *extra_flags,
    ]
    inputs: list[object] = [hashlib.sha256(source.content).hexdigest(), variant, flags, named_files]
    if source.links_files:
        # The module links files of its own, which may have changed since any earlier build.
        inputs.append(uuid.uuid4().hex)
        places = [".", *([source.path.absolute().parent] if source.path else []), Path.cwd()]
        flags += [f"--iree-hal-executable-object-search-path={place}" for place in places]

    try:
        processor = resolve_processor([*device_flags(config["cpu"]), *extra_flags], context)
    except RowError as error:
        steps = BuildSteps(folder, context)
        steps.write_source(source)
        steps.log(f"{error}\n")
        steps.record(["iree-compile", SOURCE_FILE, *flags, "-o", REBUILT_BINARY])
        raise
    inputs.append(processor.record())
    if variant == "custom":
        inputs += [config["family"], len(context.cpus), installed_version("ziglang")]

    def build(steps: BuildSteps) -> Artifact:
        steps.write_source(source)
        rewrite, note = None, ""
        if variant == "custom":
            rewrite = _lower(source, config["family"], processor, steps, context)
            note = _what_was_left(rewrite)
        module = _LOWERED_FILE if rewrite and rewrite.taken else SOURCE_FILE
        artifact = run_compiler(module, flags, processor, steps, context)
        if artifact.build.replays_commands is False and runtime != STREAMED:
            note = "; ".join(filter(None, [note, "IREE records its commands at each call"]))
        return replace(artifact, note=note, rewrite=rewrite)

    return cached_artifact(folder, inputs, build, context)


def _lower(
    source: Source, family_name: str, processor: Processor, steps: BuildSteps, context: Context
) -> Rewrite:
    """Rewrite the module into _LOWERED_FILE, and build its kernels."""
    family = choose_family(processor.architecture, processor.features, family_name)
    choose = partial(plan_kernel, family=family, threads=len(context.cpus))
    # Generic form is the syntax that other releases are most likely to share with ours.
    generic_form = not context.toolchain.is_bundled
    try:
        content = converted_text(source, context) if source.needs_conversion else source.content
        text, plans, left, taken = ask_mlir(
            context, "rewrite:rewrite", content, choose, generic_form
        )
    except (RowError, UsageError) as error:
        steps.log(f"{error}\n")
        steps.record(["ukbench", "compile", SOURCE_FILE, "--ukernels=custom", "-o", REBUILT_BINARY])
        status = error.status if isinstance(error, RowError) else "compile-error"
        raise RowError(status, f"the ukernel rewrite failed: {error}") from None
    if plans:
        (steps.folder / _LOWERED_FILE).write_text(text, encoding="utf-8")
        sources = {symbol: plan.c_source(symbol) for symbol, plan in plans.items()}
        build_kernels(sources, family, UKERNELS / "cpu", steps)
    return Rewrite(taken=taken, left=left)


def _what_was_left(rewrite: Rewrite) -> str:
    if rewrite.left:
        more = len(rewrite.left) - _MAX_REASONS
        reasons = rewrite.left[:_MAX_REASONS] + [f"and {more} more, in the results"] * (more > 0)
        return f"left to IREE: {'; '.join(reasons)}"
    return "" if rewrite.taken else "left to IREE: the module has no contraction, attention or task"


def run_compiler(
    module: str, flags: list[str], processor: Processor, steps: BuildSteps, context: Context
) -> Artifact:
    """Compile a file of the build's folder, and read what the binary holds."""
    statistics = steps.folder / _STATISTICS
    with dump_folder(flags, steps) as dumps:
        kinds = ("configurations", "intermediates", "binaries")
        dump_flags = [f"--iree-hal-dump-executable-{kind}-to={dumps.name}" for kind in kinds]
        # The binary's line numbers point into the first dump, so the same bytes need it again.
        steps.record(["iree-compile", module, dump_flags[0], *flags, "-o", REBUILT_BINARY])
        steps.record(["rm", "-rf", dumps.name])
        if not any("dump-statistics" in flag for flag in flags):
            options = ("format=json", f"file={_STATISTICS}")
            dump_flags += [f"--iree-scheduling-dump-statistics-{option}" for option in options]
        try:
            compile_module(module, [*flags, *dump_flags], BINARY_FILE, steps, context)
            dispatches = count_dispatches(statistics.read_text()) if statistics.exists() else None
        finally:
            statistics.unlink(missing_ok=True)
        optimised, generated = (
            [path.read_text(errors="replace") for path in dumps.glob(f"*.{stage}.ll")]
            for stage in ("optimized", "codegen")
        )
        tiles = tile_sizes(
            path.read_text(errors="replace") for path in sorted(dumps.glob("*.mlir"))
        )
        code_bytes = sum(path.stat().st_size for path in dumps.glob("*.so"))
    used = ukernels_in(optimised, generated)
    record = Build(
        flags=flags,
        device=processor.record(),
        binary_sha256=digest_file(steps.folder / BINARY_FILE),
        code_bytes=code_bytes,
        dispatches=dispatches,
        tile_sizes=tiles,
        replays_commands=replays_commands((steps.folder / BINARY_FILE).read_bytes()),
        compile_s=steps.elapsed_s,
    )
    return Artifact(build=record, ukernels_used=used, ukernel_kind=ukernel_kind(used))
