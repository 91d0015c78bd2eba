"""The ops that ukbench can express. A workload knows no target."""

from ..errors import look_up
from .base import Baseline, Workload
from .matmul import Matmul

__all__ = ["WORKLOADS", "Baseline", "Workload", "find_workload"]

WORKLOADS: dict[str, type[Workload]] = {kind.name: kind for kind in (Matmul,)}


def find_workload(name: str) -> type[Workload]:
    aliases = {alias: kind.name for kind in WORKLOADS.values() for alias in kind.aliases}
    return look_up("op", name, WORKLOADS, aliases)
