"""What an NPU and its simulation share, so that their rows line up."""

from ...core.parameters import Parameter, Values
from ...core.runtimes import STREAMED
from ...core.variants import BUILTIN, OFF
from ...workloads import Op
from ..target import Target
from .devices import Device
from .options import FOUR_LEVEL, default_config


class AieTarget(Target):
    variants = (OFF, BUILTIN)
    # The plugin's HAL cannot replay a command buffer.
    runtimes = (STREAMED,)
    # The smallest square for which both devices have every ukernel.
    smoke_case = "matmul M=256 N=256 K=256 dtype=bf16"

    def __init__(self, device: Device, options: tuple[Parameter, ...]) -> None:
        self.device, self.options, self.defaults = device, options, default_config(device)

    @property
    def device_name(self) -> str:
        return self.device.name

    def implied_config(self, op: Op, config: Values) -> Values:
        is_blocked = op.params.get("layout") == "blocked"
        return {"pipeline": FOUR_LEVEL} if is_blocked else {}
