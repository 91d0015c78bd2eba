"""The ops that ukbench can express. A workload knows no target."""

from ..errors import look_up
from ..parameters import Values
from .alternating import AlternatingMatmulAdd
from .attention import Attention
from .base import Baseline, Workload
from .bgemm import Bgemm
from .matmul import Matmul
from .paged_attention import PagedAttention
from .qwen3_decode import Qwen3Decode

__all__ = ["WORKLOADS", "Baseline", "Workload", "find_workload", "implied_parameters"]

_KINDS = (Matmul, Attention, PagedAttention, Bgemm, AlternatingMatmulAdd, Qwen3Decode)
WORKLOADS: dict[str, type[Workload]] = {kind.name: kind for kind in _KINDS}


def find_workload(name: str) -> type[Workload]:
    kinds = WORKLOADS.values()
    aliases = {alias: kind.name for kind in kinds for alias in (*kind.aliases, *kind.presets)}
    return look_up("op", name, WORKLOADS, aliases)


def implied_parameters(name: str) -> Values:
    """What a spelling of an op sets, as batch_paged_attention sets cut=batch."""
    kind = find_workload(name)
    plain: dict[str, Values] = {each: {} for each in (kind.name, *kind.aliases)}
    return look_up("op", name, {**plain, **kind.presets})
