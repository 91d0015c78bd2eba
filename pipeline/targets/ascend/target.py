"""`a2a3-sim` and `a5-sim`: Huawei's compiler takes the kernels, and the host runs them."""

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from ...core.assets import render_mlir
from ...core.errors import RowError, UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...ir.sources import Source
from ...results.rows import Usage
from ...toolchain.context import Context
from ...workloads import Op
from ..building import cached_artifact
from ..cpu.compiler import device_flags, run_compiler
from ..cpu.processor import resolve_processor
from ..simulation import HostedTarget
from ..steps import BuildSteps
from ..target import PREBUILT, SOURCE_FILE, Artifact
from ..user_flags import FLAGS, anchor_paths
from .chips import FRACTAL, Chip
from .compiler import KERNELS, OBJECT_FILE, find_compiler
from .evidence import COUNTS, Evidence
from .graph import Graph, without_guards
from .planning import PLANNED_OPS, plan_graph
from .tiling import Tiler

_MAX_TILE_SIDE = 4096
_SYNC_FLAGS = {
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


def _tile_side(given: object) -> int:
    side = integer(FRACTAL, _MAX_TILE_SIDE)(given)
    if side % FRACTAL:
        raise UsageError(f"must be a multiple of {FRACTAL}")
    return side


class AscendTarget(HostedTarget):
    variants = ("builtin",)
    runtimes = (PREBUILT,)
    checked = "tiling"
    stack_bytes = 8 << 20
    probe = "matmul M=256 N=256 K=256 dtype=bf16"
    options = (
        *(Parameter(f"tile_{side}", _tile_side) for side in "mnk"),
        Parameter("multi_buffer", boolean),
        Parameter("sync", choice("synchronisation mode", _SYNC_FLAGS)),
        Parameter("bisheng_flags", FLAGS.parse),
    )

    def __init__(self, chip: Chip) -> None:
        self.chip, self.name, self.aliases = chip, f"{chip.name}-sim", (f"{chip.name}sim",)
        self.defaults = {"multi_buffer": False, "sync": "flags", "bisheng_flags": []}

    def why_unsupported(self, op: str, variant: str, runtime: str) -> str:
        if op not in PLANNED_OPS:
            return f"there are Ascend kernels only for {', '.join(PLANNED_OPS)}"
        return super().why_unsupported(op, variant, runtime)

    def why_lacking(self, variant: str, runtime: str) -> str:
        if variant == "off":
            return "Huawei's compiler lowers every matmul, load and store to its library"
        return super().why_lacking(variant, runtime)

    def implied_config(self, op: Op, config: Values) -> Values:
        return {"form": "fused"}

    def compile(
        self,
        source: Source,
        variant: str,
        runtime: str,
        config: Values,
        folder: Path,
        context: Context,
    ) -> Artifact:
        workload = self.workload_of(source)
        if config.get("form") == "decomposed":
            raise RowError("unsupported", "attention is one fused kernel on Ascend")
        graph = plan_graph(workload, Tiler(self.chip, config))
        compiler, options = find_compiler(self.chip), {**self.defaults, **config}
        own_flags, named_files = anchor_paths(options["bisheng_flags"])
        buffering = f"--enable-auto-multi-buffer={str(options['multi_buffer']).lower()}"
        flags = compiler.flags([buffering, *_SYNC_FLAGS[options["sync"]], *own_flags])
        texts = {kernel.name: kernel.mlir() for kernel in graph.kernels}
        host_text = render_mlir("ascend/host", graph=graph, texts=texts)
        processor = resolve_processor(device_flags("host"), context)
        host_flags = [*device_flags("host"), self.stack_flag, _HOST_PASSES, _SEPARATE_BINDINGS]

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
            return _describe(replace(host, build=record), graph, evidence)

        inputs = [host_text, flags, named_files, compiler.fingerprint, processor.record()]
        artifact = cached_artifact(folder, inputs, build, context)
        return replace(artifact, lower_bound=self.chip.lower_bound(workload))

    def describe(self, context: Context) -> dict[str, str]:
        compiler, chip = find_compiler(self.chip), self.chip
        absent = f"{chip.back_end} is not on the PATH, so there are none; it comes with CANN"
        return {
            "compiler": f"bishengir-compile {compiler.version}, for {chip.compiler_target}",
            "device objects": f"by {compiler.back_end}" if compiler.back_end else absent,
        }


def _describe(host: Artifact, graph: Graph, evidence: Mapping[str, Evidence]) -> Artifact:
    """Counts are summed over the kernels, and a buffer's use is that of the fullest."""
    launches = Counter(launch.kernel for launch in graph.launches)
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
