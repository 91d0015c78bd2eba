"""Compiles MLIR for the CPU, through the cache, and records what the binary holds."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...core.assets import UKERNELS
from ...core.errors import RowError, UsageError
from ...core.files import digest_file
from ...core.packages import installed_version
from ...core.parameters import Values, format_values
from ...core.runtimes import STREAMED
from ...core.variants import KernelParameters, Variant
from ...ir.sources import KEEP_F64, Source
from ...process.host import cpu_digest
from ...results.rows import Build, Rewrite
from ...toolchain.context import Context
from ...toolchain.tunings import load_tunings
from ..artifact import BINARY_FILE, REBUILT_BINARY, SOURCE_FILE, Artifact
from ..building import RECORD_AT_EACH_CALL, cached_artifact, compile_module, dump_folder
from ..compiler import Compiler, CompileRequest
from ..rewriting import LOWERED_FILE, lower, search_flags, source_key, what_was_left
from ..steps import BuildSteps
from ..tunable import Tunable
from ..user_flags import anchor_paths
from .advice import with_tiling_advice
from .data_tiling import TILING_FLAG, requested_tiling, setting_in, suits_data_tiling
from .evidence import (
    count_dispatches,
    packing_note,
    replays_commands,
    tile_sizes,
    ukernel_kind,
    ukernels_in,
)
from .families import Family, choose_family
from .features import with_explicit_features
from .handover import for_same_cpu
from .kernels import build_kernels
from .plan import CpuKernelPlan, TunablePlan
from .planning import parameters_by_hand, plan_kernel, plan_tuned_kernel
from .processor import Processor, device_flags, host_processor, resolve_processor
from .user.building import lower_with_kernel

_STATISTICS = ".statistics.json"
# Kernel parameters, by problem.
Tunings = Mapping[str, KernelParameters]


class CpuCompiler(Compiler):
    def compile(self, request: CompileRequest, context: Context) -> Artifact:
        return _compile(request, context)

    def build_key(self, context: Context) -> str:
        return f"{cpu_digest()} {len(context.cpus)}"

    def tunable_kernels(self, source: Source, config: Values, context: Context) -> list[Tunable]:
        cpu, flags = with_explicit_features(
            config["cpu"], anchor_paths(config["flags"])[0], context
        )
        host = host_processor(context)
        if resolve_processor([*device_flags(cpu), *flags], context) != host:
            raise RowError("unsupported", "only code for this machine's own CPU is tuned")
        family = choose_family(host.architecture, host.features, config["family"])
        choose = partial(plan_kernel, family=family, threads=len(context.cpus))
        with tempfile.TemporaryDirectory(prefix="ukbench-") as folder:
            _, plans = lower(source, "cpu", choose, BuildSteps(Path(folder), context), context)
        return list({x.problem: x for x in plans.values() if isinstance(x, TunablePlan)}.values())


def _compile(request: CompileRequest, context: Context) -> Artifact:
    source, config, role = request.source, request.config, request.variant.role
    user_flags, named_files = anchor_paths(config["flags"])
    try:
        cpu, user_flags = with_explicit_features(config["cpu"], user_flags, context)
        processor = resolve_processor([*device_flags(cpu), *user_flags], context)
    except RowError as error:
        steps = BuildSteps(request.folder, context)
        steps.write_source(source)
        steps.log(f"{error}\n")
        flags = [*device_flags(config["cpu"]), *user_flags]
        steps.record(["iree-compile", SOURCE_FILE, *flags, "-o", REBUILT_BINARY])
        raise
    tiling = requested_tiling(config["data_tiling"], role, user_flags)
    flags_with = partial(_flags, request, cpu, user_flags)
    inputs: list[object] = [source_key(source), role, tiling, flags_with(True), named_files]
    inputs.append(processor.record())
    is_for_host = processor == host_processor(context)
    tunings: Tunings = {}
    by_hand = parameters_by_hand(config)
    if kernel := request.variant.kernel:
        inputs.append([kernel.main, kernel.digests])
    if role == "custom":
        family = choose_family(processor.architecture, processor.features, config["family"])
        if is_for_host and not kernel and not by_hand:
            tunings = _tunings_for(request.variant, family, context)
        inputs += [family.name, len(context.cpus), installed_version("ziglang"), tunings, by_hand]

    def build(steps: BuildSteps) -> Artifact:
        steps.write_source(source)
        rewrite, notes = None, []
        tuned: Tunings = {}
        chosen: Tunings = {}
        switches = None
        if kernel:
            rewrite = lower_with_kernel(source, kernel, family, processor, steps, context)
            notes = [what_was_left(rewrite)]
        elif role == "custom":
            rewrite, plans = _lower(source, family, tunings, by_hand, steps, context)
            chosen = {x.problem: x.parameters for x in plans if isinstance(x, TunablePlan)}
            if dynamic := [plan for plan in plans if plan.sizes]:
                switches = sorted({size for plan in dynamic for size in plan.switches})
            tuned, tuning_notes = _tuned_among(plans, tunings)
            notes = [what_was_left(rewrite), *tuning_notes, _set_by_hand(by_hand, chosen)]
        module = LOWERED_FILE if rewrite and rewrite.taken else SOURCE_FILE
        is_tiled = tiling
        if is_tiled is None:
            is_all_taken = bool(rewrite and rewrite.taken and not rewrite.left)
            is_tiled = is_all_taken or suits_data_tiling(source, context)
        script = steps.script
        try:
            artifact = run_compiler(module, flags_with(is_tiled), processor, steps, context)
        except RowError as error:
            if tiling is not None or is_tiled or error.status != "compile-error":
                raise
            # Our choice must not cost a row. A wrong result shows only later, and is never retried.
            steps.restore_script(script)
            notes.append(f"it does not compile without data tiling: {error}")
            artifact = run_compiler(module, flags_with(True), processor, steps, context)
        notes.append(packing_note(artifact.ukernels_used))
        if artifact.build.replays_commands is False and request.runtime != STREAMED:
            notes.append("IREE records its commands at each call")
        record = replace(artifact.build, tuned=tuned, kernel_parameters=chosen)
        note = "; ".join(filter(None, notes))
        return replace(artifact, build=record, note=note, rewrite=rewrite, switches=switches)

    artifact = cached_artifact(request.folder, inputs, build, context)
    host_cpu = cpu_digest() if is_for_host else None
    return replace(artifact, build=replace(artifact.build, host_cpu=host_cpu))


def _flags(
    request: CompileRequest, cpu: str, user_flags: Sequence[str], is_tiled: bool
) -> list[str]:
    source = request.source
    return [
        *device_flags(cpu),
        *[f"{TILING_FLAG}={str(is_tiled).lower()}"] * (setting_in(user_flags) is None),
        f"--iree-llvmcpu-enable-ukernels={'all' if request.variant.role == 'builtin' else 'none'}",
        *(RECORD_AT_EACH_CALL if request.runtime == STREAMED else ()),
        *[KEEP_F64] * source.keeps_f64,
        *user_flags,
        *search_flags(source),
    ]


def _tunings_for(variant: Variant, family: Family, context: Context) -> Tunings:
    if variant.tunings is not None:
        return variant.tunings
    try:
        stored = load_tunings() if context.settings.tuning else ()
    except UsageError as error:
        raise RowError("compile-error", f"{error}; --no-tuning leaves it out") from None
    place = (family.name, len(context.cpus))
    return {x.problem: x.parameters for x in stored if (x.family, x.threads) == place}


def _lower(
    source: Source,
    family: Family,
    tunings: Tunings,
    by_hand: KernelParameters,
    steps: BuildSteps,
    context: Context,
) -> tuple[Rewrite, Collection[CpuKernelPlan]]:
    threads = len(context.cpus)
    choose = partial(
        plan_tuned_kernel, family=family, threads=threads, tunings=tunings, by_hand=by_hand
    )
    rewrite, plans = lower(source, "cpu", choose, steps, context)
    sources = {x: y for symbol, plan in plans.items() for x, y in plan.c_sources(symbol).items()}
    build_kernels(sources, family, UKERNELS / "cpu", steps)
    return rewrite, plans.values()


def _tuned_among(plans: Collection[CpuKernelPlan], tunings: Tunings) -> tuple[Tunings, list[str]]:
    chosen = [x for x in plans if isinstance(x, TunablePlan) and x.problem in tunings]
    tuned = {x.problem: x.parameters for x in chosen if x.adjusted(tunings[x.problem])}
    notes = [
        f"the tuning of {x.problem} does not fit its kernel; run `ukbench tune` again"
        for x in chosen
        if x.problem not in tuned
    ]
    if len(tuned) == 1:
        return tuned, [f"tuned: {format_values(*tuned.values())}", *notes]
    return tuned, [f"{len(tuned)} kernels are tuned"] * bool(tuned) + notes


def _set_by_hand(by_hand: KernelParameters, chosen: Tunings) -> str:
    """A size may have been fitted to the problem, so the note says what was built."""
    if not by_hand:
        return ""
    if idle := [x for x in by_hand if all(x not in each for each in chosen.values())]:
        raise RowError("unsupported", f"none of its kernels has the parameter {idle[0]}")
    return f"built with {format_values(*chosen.values())}" if len(chosen) == 1 else ""


def run_compiler(
    module: str, flags: list[str], processor: Processor, steps: BuildSteps, context: Context
) -> Artifact:
    """Compile a file of the build's folder, and read what the binary holds."""
    statistics = steps.folder / _STATISTICS
    with dump_folder(flags, steps) as dumps:
        kinds = ("configurations", "intermediates", "binaries")
        dump_flags = [f"--iree-hal-dump-executable-{kind}-to={dumps.name}" for kind in kinds]
        # The binary's line numbers point into the first dump, so the same bytes need it again.
        command = ["iree-compile", module, dump_flags[0], *flags, "-o", REBUILT_BINARY]
        steps.record_shell(for_same_cpu(command, processor, context))
        steps.record(["rm", "-rf", dumps.name])
        if not any("dump-statistics" in flag for flag in flags):
            options = ("format=json", f"file={_STATISTICS}")
            dump_flags += [f"--iree-scheduling-dump-statistics-{option}" for option in options]
        try:
            compile_module(module, [*flags, *dump_flags], BINARY_FILE, steps, context)
            dispatches = count_dispatches(statistics.read_text()) if statistics.exists() else None
        except RowError as error:
            raise with_tiling_advice(error, module, flags, steps, context) from None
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
        data_tiling=setting_in(flags),
        device=processor.record(),
        binary_sha256=digest_file(steps.folder / BINARY_FILE),
        code_bytes=code_bytes,
        dispatches=dispatches,
        tile_sizes=tiles,
        replays_commands=replays_commands((steps.folder / BINARY_FILE).read_bytes()),
        compile_s=steps.elapsed_s,
    )
    return Artifact(build=record, ukernels_used=used, ukernel_kind=ukernel_kind(used))
