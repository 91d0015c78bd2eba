"""Compiles MLIR for the CPU, through the cache, and records what the binary holds."""

import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...core.assets import UKERNELS
from ...core.errors import RowError, UsageError
from ...core.files import digest_file
from ...core.packages import installed_version
from ...core.parameters import Values, format_values
from ...ir.sources import KEEP_F64, Source
from ...process.host import cpu_digest
from ...results.rows import Build, KernelParameters, Rewrite
from ...toolchain.context import Context
from ...toolchain.tunings import load_tunings
from ..building import RECORD_AT_EACH_CALL, cached_artifact, compile_module, dump_folder
from ..rewriting import LOWERED_FILE, lower, search_flags, source_key, what_was_left
from ..steps import BuildSteps
from ..target import BINARY_FILE, REBUILT_BINARY, SOURCE_FILE, STREAMED, Artifact
from ..user_flags import anchor_paths
from .evidence import count_dispatches, replays_commands, tile_sizes, ukernel_kind, ukernels_in
from .families import Family, choose_family
from .kernels import build_kernels
from .plan import CpuKernelPlan, Tunable
from .planning import plan_kernel, plan_tuned_kernel
from .processor import Processor, resolve_processor

_STATISTICS = ".statistics.json"
# By problem.
Choices = dict[str, KernelParameters]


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
    is_for_host = processor == resolve_processor(device_flags("host"), context)
    choices: Choices = {}
    if variant == "custom":
        family = choose_family(processor.architecture, processor.features, config["family"])
        choices = _choices_for(family, context) if is_for_host else {}
        inputs += [family.name, len(context.cpus), installed_version("ziglang"), choices]

    def build(steps: BuildSteps) -> Artifact:
        steps.write_source(source)
        rewrite, notes = None, []
        tuned: Choices = {}
        if variant == "custom":
            rewrite, plans = _lower(source, family, choices, steps, context)
            tuned, tuning_notes = _tuned_among(plans, choices)
            notes = [what_was_left(rewrite), *tuning_notes]
        module = LOWERED_FILE if rewrite and rewrite.taken else SOURCE_FILE
        artifact = run_compiler(module, flags, processor, steps, context)
        if artifact.build.replays_commands is False and runtime != STREAMED:
            notes.append("IREE records its commands at each call")
        record, note = replace(artifact.build, tuned=tuned), "; ".join(filter(None, notes))
        return replace(artifact, build=record, note=note, rewrite=rewrite)

    artifact = cached_artifact(folder, inputs, build, context)
    host_cpu = cpu_digest() if is_for_host else None
    return replace(artifact, build=replace(artifact.build, host_cpu=host_cpu))


def _choices_for(family: Family, context: Context) -> Choices:
    choices = context.choices
    try:
        if choices is None:
            choices = load_tunings() if context.settings.tuning else ()
    except UsageError as error:
        raise RowError("compile-error", f"{error}; --no-tuning leaves it out") from None
    place = (family.name, len(context.cpus))
    return {x.problem: x.parameters for x in choices if (x.family, x.threads) == place}


def _lower(
    source: Source, family: Family, choices: Choices, steps: BuildSteps, context: Context
) -> tuple[Rewrite, Collection[CpuKernelPlan]]:
    choose = partial(plan_tuned_kernel, family=family, threads=len(context.cpus), choices=choices)
    rewrite, plans = lower(source, "cpu", choose, steps, context)
    sources = {symbol: plan.c_source(symbol) for symbol, plan in plans.items()}
    build_kernels(sources, family, UKERNELS / "cpu", steps)
    return rewrite, plans.values()


def _tuned_among(plans: Collection[CpuKernelPlan], choices: Choices) -> tuple[Choices, list[str]]:
    chosen = [x for x in plans if isinstance(x, Tunable) and x.problem in choices]
    tuned = {x.problem: x.parameters for x in chosen if x.adjusted(choices[x.problem])}
    notes = [
        f"the tuning of {x.problem} does not fit its kernel; run `ukbench tune` again"
        for x in chosen
        if x.problem not in tuned
    ]
    if len(tuned) == 1:
        return tuned, [f"tuned: {format_values(*tuned.values())}", *notes]
    return tuned, [f"{len(tuned)} kernels are tuned"] * bool(tuned) + notes


def tunable_kernels(source: Source, config: Values, context: Context) -> list[Tunable]:
    """One for each problem in the module, with its default parameters."""
    flags = [*device_flags(config.get("cpu", "host")), *anchor_paths(config.get("flags", []))[0]]
    host = resolve_processor(device_flags("host"), context)
    if resolve_processor(flags, context) != host:
        raise RowError("unsupported", "only code for this machine's own CPU is tuned")
    family = choose_family(host.architecture, host.features, config.get("family", "auto"))
    choose = partial(plan_kernel, family=family, threads=len(context.cpus))
    with tempfile.TemporaryDirectory(prefix="ukbench-") as folder:
        _, plans = lower(source, "cpu", choose, BuildSteps(Path(folder), context), context)
    return list({x.problem: x for x in plans.values() if isinstance(x, Tunable)}.values())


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
