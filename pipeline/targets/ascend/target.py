"""`a2a3-sim` and `a5-sim`: Huawei's compiler takes the kernels, and the host runs what it makes."""

from ...core.errors import UsageError
from ...core.parameters import Parameter, Values, boolean, choice, integer
from ...core.runtimes import PREBUILT
from ...core.variants import BUILTIN, OFF, Variant
from ...toolchain.context import Context
from ...workloads import Op, find_op
from ..target import Target
from ..user_flags import FLAGS
from .bisheng import find_compiler
from .chips import FRACTAL, Chip
from .compiler import STACK_BYTES, SYNC_FLAGS, AscendCompiler
from .execution import FINAL_IR, AscendRunner
from .planning import PLANNED_OPS, VECTOR_OPS

_MAX_TILE_SIDE = 4096
# By family.
_GAPS = {
    "imported": "Huawei's compiler takes only tiled kernels, and not a whole module",
    "stream": "STREAM only measures bandwidth, and nothing is measured without a device",
}


def _tile_side(given: object) -> int:
    side = integer(FRACTAL, _MAX_TILE_SIDE)(given)
    if side % FRACTAL:
        raise UsageError(f"must be a multiple of {FRACTAL}")
    return side


class AscendTarget(Target):
    variants = (OFF, BUILTIN)
    runtimes = (PREBUILT,)
    smoke_case = "matmul M=256 N=256 K=256 dtype=bf16"
    options = (
        *(Parameter(f"tile_{side}", _tile_side) for side in "mnk"),
        Parameter("multi_buffer", boolean),
        Parameter("sync", choice("synchronisation mode", SYNC_FLAGS)),
        Parameter("check", choice("check", (FINAL_IR, "tiling"))),
        Parameter("bisheng_flags", FLAGS.parse, takes_list=True),
    )

    def __init__(self, chip: Chip) -> None:
        self.chip, self.name, self.aliases = chip, f"{chip.name}-sim", (f"{chip.name}sim",)
        self.defaults = {
            "multi_buffer": False,
            "sync": "flags",
            "bisheng_flags": [],
            "check": FINAL_IR,
        }
        self.compiler, self.runner = AscendCompiler(chip), AscendRunner("tiling", STACK_BYTES, chip)

    def why_op_unsupported(self, op: str, variant: Variant) -> str:
        if op not in PLANNED_OPS:
            return _GAPS.get(find_op(op).family, f"ukbench has no Ascend kernel for {op}")
        if variant.role == "off" and op not in VECTOR_OPS:
            return "on Ascend, `off` is a plain matmul on the vector cores, and this op is not one"
        return ""

    def implied_config(self, op: Op, config: Values) -> Values:
        return {"form": "fused"}

    def describe(self, context: Context) -> dict[str, str]:
        compiler, chip = find_compiler(self.chip), self.chip
        absent = f"{chip.back_end} is not on the PATH, so there are none; it comes with CANN"
        return {
            "compiler": f"bishengir-compile {compiler.version}, for {chip.compiler_target}",
            "device objects": f"by {compiler.back_end}" if compiler.back_end else absent,
        }
