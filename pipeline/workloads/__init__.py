"""The ops that ukbench can express. A workload knows no target."""

from ..core.errors import look_up
from ..core.parameters import Values
from .alternating import AlternatingMatmulAdd
from .attention import Attention
from .base import Baseline, Workload
from .bgemm import Bgemm
from .conv import Conv
from .elementwise import ELEMENTWISE
from .grouped_matmul import GroupedMatmul
from .imported import MlirFile, Model, OnnxModel
from .matmul import Matmul
from .op import Op
from .paged_attention import PagedAttention
from .qwen3_decode import Qwen3Decode
from .stream import Stream

__all__ = ["OPS", "WORKLOADS", "Baseline", "Op", "Workload", "find_op", "implied_parameters"]

_KINDS: tuple[type[Workload], ...] = (
    *(Matmul, GroupedMatmul, Conv, Attention, PagedAttention),
    *(Bgemm, AlternatingMatmulAdd, Qwen3Decode, Stream),
    *ELEMENTWISE,
)
# The ops whose MLIR ukbench generates.
WORKLOADS: dict[str, type[Workload]] = {kind.name: kind for kind in _KINDS}
OPS: dict[str, type[Op]] = {**WORKLOADS, **{x.name: x for x in (MlirFile, Model, OnnxModel)}}
_ALIASES = {alias: kind.name for kind in OPS.values() for alias in (*kind.aliases, *kind.presets)}


def find_op(name: str) -> type[Op]:
    return look_up("op", name, OPS, _ALIASES)


def implied_parameters(name: str) -> Values:
    """The parameters that an op's alias sets, as batch_paged_attention sets cut=batch."""
    kind = find_op(name)
    plain: dict[str, Values] = {each: {} for each in (kind.name, *kind.aliases)}
    return look_up("op", name, {**plain, **kind.presets})
