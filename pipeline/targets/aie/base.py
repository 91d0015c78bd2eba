"""What an NPU and its simulation share, so that their rows line up."""

from ...core.parameters import Parameter, Values
from ...core.runtimes import STREAMED
from ...core.variants import BUILTIN, OFF, Variant
from ...workloads import Op, Workload
from ..target import Target
from .devices import Device
from .options import FOUR_LEVEL, default_config, options_of
from .planning import PLANNED_OPS, Planner


class AieTarget(Target):
    variants = (OFF, BUILTIN)
    # The plugin's HAL cannot replay a command buffer.
    runtimes = (STREAMED,)
    provides = frozenset({"multiplier", "batch of one"})

    def __init__(self, device: Device, options: tuple[Parameter, ...]) -> None:
        self.device, self.options, self.defaults = device, options, default_config(device)
        self.smoke_case = device.smoke_case

    @property
    def device_name(self) -> str:
        return self.device.name

    def implied_config(self, op: Op, config: Values) -> Values:
        is_blocked = op.params.get("layout") == "blocked"
        return {"pipeline": FOUR_LEVEL} if is_blocked else {}

    def fitted(self, op: Workload, variant: Variant, config: Values) -> Workload | None:
        if op.name not in PLANNED_OPS:
            return None
        return Planner(self.device, options_of(self.device, config), variant.role).fitted(op)
