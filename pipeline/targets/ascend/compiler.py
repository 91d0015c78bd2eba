"""Gives each kernel of a case to Huawei's compiler, and builds the same kernels for the host."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ...core.assets import render_mlir
from ...core.errors import RowError
from ...results.rows import Usage
from ...toolchain.context import Context
from ..artifact import SOURCE_FILE, Artifact
from ..building import cached_artifact
from ..compiler import Compiler, CompileRequest
from ..cpu.compiler import run_compiler
from ..cpu.processor import device_flags, host_processor
from ..simulation import stack_flag, workload_of
from ..steps import BuildSteps
from ..user_flags import anchor_paths
from .bisheng import KERNELS, OBJECT_FILE, find_compiler
from .chips import Chip
from .evidence import COUNTS, Evidence
from .execution import FINAL_IR
from .graph import Graph, without_guards
from .hivm.errors import CannotRunError
from .planning import plan_graph
from .tiling import Tiler
from .time_model import estimate_time
from .tracing import trace_graph

# Room on a worker's stack for a kernel's local buffers.
STACK_BYTES = 8 << 20
SYNC_FLAGS = {
    "flags": [],
    "barriers": ["--enable-hivm-inject-barrier-all-sync"],
    "unit-flags": ["--enable-hivm-unit-flag-sync"],
}
# IREE's code generator takes no calls, and no arithmetic on whole tensors.
_HOST_PASSES = (
    "--iree-preprocessing-pass-pipeline="
    "builtin.module(stream.executable(builtin.module(inline,convert-elementwise-to-linalg)))"
)
# A kernel's offsets count from the start of a binding, so two buffers must not share one.
_SEPARATE_BINDINGS = "--iree-scheduling-optimize-bindings=false"


@dataclass(frozen=True)
class AscendCompiler(Compiler):
    chip: Chip

    def compile(self, request: CompileRequest, context: Context) -> Artifact:
        workload = workload_of(request.source, f"{self.chip.name}-sim")
        config, folder = request.config, request.folder
        if config.get("form") == "decomposed":
            raise RowError("unsupported", "attention is one fused kernel on Ascend")
        graph = plan_graph(workload, Tiler(self.chip, config, request.variant.role != "off"))
        compiler = find_compiler(self.chip)
        own_flags, named_files = anchor_paths(config["bisheng_flags"])
        buffering = f"--enable-auto-multi-buffer={str(config['multi_buffer']).lower()}"
        flags = compiler.flags([buffering, *SYNC_FLAGS[config["sync"]], *own_flags])
        texts = {kernel.name: kernel.mlir() for kernel in graph.kernels}
        host_text = render_mlir("ascend/host", graph=graph, texts=texts)
        processor, bound = host_processor(context), self.chip.lower_bound(workload)
        is_traced = config["check"] == FINAL_IR and (
            context.is_bundling or not context.settings.compile_only
        )
        host_flags = [
            *device_flags("host"),
            stack_flag(STACK_BYTES),
            _HOST_PASSES,
            _SEPARATE_BINDINGS,
        ]

        def build(steps: BuildSteps) -> Artifact:
            (folder / SOURCE_FILE).write_text(host_text, encoding="utf-8")
            began = time.perf_counter()
            evidence = {
                name: compiler.compile(name, without_guards(x), flags, steps)
                for name, x in texts.items()
            }
            compile_s = round(time.perf_counter() - began, 3)
            host = run_compiler(SOURCE_FILE, host_flags, processor, steps, context)
            record = replace(
                host.build,
                flags=flags,
                device={"npu": self.chip.compiler_target, "compiler": compiler.version},
                code_bytes=sum(x.stat().st_size for x in folder.glob(f"{KERNELS}/*/{OBJECT_FILE}")),
                compile_s=compile_s,
                replays_commands=None,
            )
            artifact = _describe(replace(host, build=record), graph, evidence)
            artifact = replace(artifact, lower_bound=bound)
            return _traced(artifact, graph, folder, self.chip) if is_traced else artifact

        inputs = [host_text, flags, named_files, compiler.fingerprint, processor.record()]
        return cached_artifact(folder, [*inputs, workload.params, is_traced], build, context)


def _traced(artifact: Artifact, graph: Graph, folder: Path, chip: Chip) -> Artifact:
    try:
        tracing = trace_graph(graph, folder, chip)
    except CannotRunError as error:
        return replace(artifact, note=f"only its tiling is checked: {error}")
    schedule = tracing.schedule
    schedule.save(folder)
    estimate = artifact.lower_bound and estimate_time(graph, tracing, chip, artifact.lower_bound)
    notes = {
        schedule.describe_sample(): not schedule.is_whole,
        "no modelled time: the cube's rate for this type is not published": not estimate,
    }
    note = "; ".join(filter(notes.get, notes))
    return replace(artifact, checked="final-ir", estimate=estimate, note=note)


def _describe(host: Artifact, graph: Graph, evidence: Mapping[str, Evidence]) -> Artifact:
    """Counts are summed over the kernels, and a buffer's use is that of the fullest."""
    launches = Counter(launch.kernel for launch in graph.launches for _ in launch.parts)
    counts = sum((each.counts for each in evidence.values()), Counter[str]())
    routines = {name for each in evidence.values() for name in each.routines}
    resources: dict[str, Usage] = {}
    for name, usage in (item for each in evidence.values() for item in each.resources.items()):
        resources[name] = max(usage, resources.get(name, usage), key=lambda each: each.used)
    return Artifact(
        build=host.build,
        ukernels_used=sorted(routines, key=lambda name: (not name.startswith("mma_"), name)),
        ukernel_kind=None,
        plan=[
            {
                "stage": kernel.name,
                "tile": str(kernel.tile),
                "cores": " and ".join(evidence[kernel.name].cores),
                "programs": max(x.programs for x in graph.launches if x.kernel is kernel),
                "launches": count,
            }
            for kernel, count in launches.items()
        ],
        resources=resources,
        counts={name: counts[name] for name in COUNTS},
    )
