"""The name and the labels that iree-amd-aie's run.py would give a row."""

from dataclasses import dataclass

from ...core.parameters import Values
from ...core.variants import Role
from ...targets import find_target
from ...targets.aie.devices import DEVICES, Device
from ...targets.aie.options import (
    FOUR_LEVEL,
    KERNEL,
    OBJECT_FIFO,
    PDI_LOAD,
    RECONFIGURATION,
    Options,
    options_of,
)
from ...workloads.cases import Case
from ...workloads.matmul import Matmul

BENCHMARK_SUFFIX = "_benchmark"
_STEPS = {RECONFIGURATION: "reconfigure_only", PDI_LOAD: "pdi_load_only"}


def name_of(stem: str, variant: Role, options: Options, is_timed: bool) -> str:
    endings = {
        _STEPS.get(options.measures): options.measures in _STEPS,
        "4_level_tiling": options.pipeline == FOUR_LEVEL,
        "chess": options.core_compiler == "chess",
        f"ukernel_{options.ukernel_compiler}": variant == "builtin",
        "ctrlpkt": options.control_packets,
    }
    words = [stem, *(word for word, holds in endings.items() if holds and word)]
    return "_".join(words) + BENCHMARK_SUFFIX * is_timed


def labels_of(variant: Role, options: Options, is_timed: bool, is_tracked: bool) -> set[str]:
    """A test that is not tracked keeps Chess as its ukernels' compiler even if it calls none, and
    is labelled by that."""
    is_chess = options.needs_chess(variant) or (variant == "off" and not is_tracked)
    labels = {
        "All": True,
        "Performance" if is_timed else "Correctness": True,
        "Chess" if is_chess else "Peano": True,
        "UKernel": variant == "builtin",
        "CtrlPkt": options.control_packets,
        "CorePerformance": options.call_replication > 1,
    }
    return {label for label, holds in labels.items() if holds}


@dataclass(frozen=True)
class UpstreamTest:
    op: Matmul
    device: Device
    variant: Role
    options: Options

    @classmethod
    def of(cls, case: Case, target: str, variant: Role, config: Values) -> "UpstreamTest":
        device, op = DEVICES[find_target(target).device_name], case.workload
        assert isinstance(op, Matmul)
        return cls(op, device, variant, options_of(device, config))

    @property
    def _kind(self) -> list[str]:
        op = self.op
        words = {
            "batch": op.has_batch,
            "matmul4d" if op.layout == "blocked" else "matmul": True,
            "transpose_a": op.transpose_a,
            "transpose_b": op.transpose_b,
            "thin_bias": op.bias == "row",
            "full_bias": op.bias == "full",
            "scale_trunci" if op.out == "i8" else "truncf": op.out != op.acc,
        }
        return [word for word, holds in words.items() if holds]

    @property
    def stem(self) -> str:
        op = self.op
        is_square_truncf = self._kind[-1] == "truncf" and op.M == op.N
        sizes = [*[op.B] * op.has_batch, op.M, *[op.N] * (not is_square_truncf), op.K]
        return "_".join(map(str, [*self._kind, *sizes, op.dtype, op.acc]))

    def name(self, is_timed: bool) -> str:
        """As a tracked test."""
        options = self.options
        words = {
            self.stem: True,
            f"O{options.peano_level}": options.measures == KERNEL,
            self.device.plugin_name: True,
            f"callrepl_{options.call_replication}": options.call_replication != 1,
            "outline": options.outline != "none" and options.measures == KERNEL,
            "packet_flow": options.packet_flow == "inputs",
        }
        return name_of("_".join(filter(words.get, words)), self.variant, options, is_timed)

    @property
    def unnamed(self) -> Values:
        """What differs from the test of this name in ways that change its time."""
        op, options, device = self.op, self.options, self.device
        is_one_core = options.call_replication > 1
        block = (64, 64, 128) if op.out == "i8" else (32, 32, 64)
        usual: dict[str, tuple[object, object]] = {
            "grid": (
                (options.rows, options.cols),
                (1, 1) if is_one_core else (device.rows, device.cols),
            ),
            "repeats": (options.repeats, 1 if is_one_core else 100),
            "block": ((op.M0, op.N0, op.K0), block if op.M0 else (None, None, None)),
            "ukernel_set": (options.ukernel_set, "all"),
            "hal": (options.hal, "amdxdna"),
            "flags": (list(options.flags), []),
            "lowering": (options.lowering, OBJECT_FIFO),
            "cmd_chain": (options.cmd_chain, False),
            "power_mode": (options.power_mode, None),
        }
        return {name: ours for name, (ours, theirs) in usual.items() if ours != theirs}

    def labels(self, is_timed: bool) -> set[str]:
        """Those that a matmul has beyond `labels_of`."""
        kind = "".join(word.capitalize() for each in self._kind for word in each.split("_"))
        timed = [f"{kind}Benchmark"] * is_timed
        return {"BaseMatmul", kind, self.options.pipeline, self.options.lowering, *timed}
