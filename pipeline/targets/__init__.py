"""The devices that ukbench compiles for and runs on."""

from collections.abc import Iterable, Sequence

from ..core.errors import UsageError, look_up
from ..core.forms import FORM
from ..core.parameters import Values, parse_values
from .aie.devices import DEVICES as AIE_DEVICES
from .aie.hardware import AieHardware
from .aie.simulated import SimulatedAie
from .artifact import Artifact
from .ascend.chips import CHIPS
from .ascend.target import AscendTarget
from .cpu.target import CpuTarget
from .cuda.target import CudaTarget
from .target import Target

__all__ = ["HOST", "TARGETS", "Artifact", "Target", "find_target", "parse_shared_config"]

# The default target, and the one that measures ceilings, tunes kernels and builds references.
HOST: Target = CpuTarget()
_ALL = (
    HOST,
    *map(AieHardware, AIE_DEVICES.values()),
    *map(SimulatedAie, AIE_DEVICES.values()),
    *map(AscendTarget, CHIPS),
    CudaTarget(),
)
TARGETS: dict[str, Target] = {target.name: target for target in _ALL}


def find_target(name: object) -> Target:
    aliases = {alias: target.name for target in TARGETS.values() for alias in target.aliases}
    return look_up("target", name, TARGETS, aliases)


def parse_shared_config(names: Sequence[str], given: Iterable[tuple[str, object]]) -> Values:
    """Each option is for those of the targets that have it, and one of them must."""
    targets = [find_target(name) for name in dict.fromkeys(names)]
    options = {option.name: option for target in targets for option in (*target.options, FORM)}
    kind = f"{' or '.join(target.name for target in targets)} option"
    config = parse_values(kind, given, list(options.values()))
    for target in targets:
        try:
            target.own_config(config)
        except UsageError as error:
            raise UsageError(f"on {target.name}, {error}") from None
    return config
