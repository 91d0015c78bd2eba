"""Compiles MLIR for the CPU, through the cache, and records what the binary holds."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...assets import UKERNELS
from ...cache import digest_file
from ...context import Context
from ...errors import RowError
from ...host import cpu_digest
from ...libraries import installed_version
from ...parameters import Values
from ...results import Build, Rewrite
from ...sources import KEEP_F64, Source
from ..base import BINARY_FILE, REBUILT_BINARY, SOURCE_FILE, STREAMED, Artifact
from ..building import RECORD_AT_EACH_CALL, cached_artifact, compile_module, dump_folder
from ..rewriting import LOWERED_FILE, lower, search_flags, source_key, what_was_left
from ..steps import BuildSteps
from ..user_flags import anchor_paths
from .evidence import count_dispatches, replays_commands, tile_sizes, ukernel_kind, ukernels_in
from .families import choose_family
from .kernels import build_kernels
from .planning import plan_kernel
from .processor import Processor, resolve_processor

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
        *search_flags(source),
    ]
    inputs: list[object] = [source_key(source), variant, flags, named_files]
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
            note = what_was_left(rewrite)
        module = LOWERED_FILE if rewrite and rewrite.taken else SOURCE_FILE
        artifact = run_compiler(module, flags, processor, steps, context)
        if artifact.build.replays_commands is False and runtime != STREAMED:
            note = "; ".join(filter(None, [note, "IREE records its commands at each call"]))
        return replace(artifact, note=note, rewrite=rewrite)

    artifact = cached_artifact(folder, inputs, build, context)
    is_for_host = processor == resolve_processor(device_flags("host"), context)
    host_cpu = cpu_digest() if is_for_host else None
    return replace(artifact, build=replace(artifact.build, host_cpu=host_cpu))


def _lower(
    source: Source, family_name: str, processor: Processor, steps: BuildSteps, context: Context
) -> Rewrite:
    family = choose_family(processor.architecture, processor.features, family_name)
    choose = partial(plan_kernel, family=family, threads=len(context.cpus))
    rewrite, plans = lower(source, "cpu", choose, steps, context)
    sources = {symbol: plan.c_source(symbol) for symbol, plan in plans.items()}
    build_kernels(sources, family, UKERNELS / "cpu", steps)
    return rewrite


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
