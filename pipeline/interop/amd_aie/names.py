"""The name and the labels that iree-amd-aie's run.py would give a row."""

from dataclasses import dataclass

from ...core.parameters import Values
from ...core.variants import Role
from ...targets import find_target
from ...targets.aie.devices import DEVICES, Device
from ...targets.aie.options import FOUR_LEVEL, Options, options_of
from ...workloads.cases import Case
from ...workloads.matmul import Matmul

BENCHMARK_SUFFIX = "_benchmark"
# Upstream's, for tests that have no counterpart here.
UNMATCHED_LABELS = (
    *("air", "BatchMatmul", "Convolution", "MatmulFullBias", "MatmulScaleTrunci"),
    *("MatmulThinBias", "MatmulTruncf", "MultipleDispatches", "Reduction", "Soak", "Softmax"),
)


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
            "batch": op.B > 1,
            "matmul4d" if op.layout == "blocked" else "matmul": True,
            "transpose_a": op.transpose_a,
            "transpose_b": op.transpose_b,
            "thin_bias": op.bias == "row",
            "full_bias": op.bias == "full",
            "scale_trunci" if op.out == "i8" else "truncf": op.out != op.acc,
        }
        return [word for word, holds in words.items() if holds]

    def name(self, is_timed: bool) -> str:
        op, options = self.op, self.options
        sizes = [op.B] * (op.B > 1) + [op.M, op.N, op.K]
        suffixes = {
            f"callrepl_{options.call_replication}": options.call_replication != 1,
            "outline": options.outline != "none",
            "packet_flow": options.packet_flow == "inputs",
            "4_level_tiling": options.pipeline == FOUR_LEVEL,
            "chess": options.core_compiler == "chess",
            f"ukernel_{options.ukernel_compiler}": self.variant == "builtin",
            "ctrlpkt": options.control_packets,
        }
        words = [*self._kind, *sizes, op.dtype, op.acc, f"O{options.peano_level}"]
        words += [self.device.plugin_name, *(word for word, holds in suffixes.items() if holds)]
        return "_".join(map(str, words)) + BENCHMARK_SUFFIX * is_timed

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
        }
        return {name: ours for name, (ours, theirs) in usual.items() if ours != theirs}

    def labels(self, is_timed: bool) -> set[str]:
        options = self.options
        kind = "".join(word.capitalize() for each in self._kind for word in each.split("_"))
        labels = {
            "Performance" if is_timed else "Correctness": True,
            f"{kind}Benchmark": is_timed,
            "Chess" if options.needs_chess(self.variant) else "Peano": True,
            "UKernel": self.variant == "builtin",
            "CtrlPkt": options.control_packets,
            "CorePerformance": options.call_replication > 1,
        }
        always = {"All", "BaseMatmul", kind, options.pipeline, "objectFifo"}
        return always | {label for label, holds in labels.items() if holds}
