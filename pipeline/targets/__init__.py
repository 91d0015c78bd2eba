"""The devices that ukbench compiles for and runs on."""

from ..errors import look_up
from .base import Artifact, Target
from .cpu.target import CpuTarget

__all__ = ["TARGETS", "Artifact", "Target", "find_target"]

TARGETS: dict[str, Target] = {target.name: target for target in (CpuTarget(),)}


def find_target(name: object) -> Target:
    aliases = {alias: target.name for target in TARGETS.values() for alias in target.aliases}
    return look_up("target", name, TARGETS, aliases)
