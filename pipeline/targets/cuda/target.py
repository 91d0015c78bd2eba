"""The `cuda` target: its options, and what `doctor` says of it."""

import re
from types import MappingProxyType

from ...core.errors import UsageError
from ...core.packages import installed_version
from ...core.parameters import Parameter, choice, integer
from ...core.variants import CUSTOM, OFF, Variant
from ...results.formatting import format_bytes
from ...toolchain.context import Context
from ...workloads import find_op
from ..target import Target
from ..user_flags import FLAGS
from .bindings import BINDINGS_PACKAGE, CUPTI_PACKAGE, INSTALL, NVRTC_PACKAGE
from .compiler import IREE_CAPABILITIES, CudaCompiler
from .gpu import find_gpu
from .runner import CudaRunner

DEFAULT_BLOCK = 256
_BLOCKS = (128, DEFAULT_BLOCK, 512, 1024)
_FAMILIES = ("matmul", "attention", "stream", "imported")


def _arch(given: object) -> str:
    text = str(given).lower()
    found = re.fullmatch(r"(?:sm_?)?([0-9]{1,2})\.?([0-9])[af]?", text)
    if text != "host" and (not found or int(found[1] + found[2]) < IREE_CAPABILITIES[0]):
        raise UsageError(f"must be host, or from sm_{IREE_CAPABILITIES[0]} on, such as sm_90")
    return f"sm_{int(found[1] + found[2])}" if found else text


def _block(given: object) -> int:
    if (threads := integer()(given)) not in _BLOCKS:
        raise UsageError(f"must be one of {', '.join(map(str, _BLOCKS))}")
    return threads


class CudaTarget(Target):
    name = "cuda"
    aliases = ("gpu", "nvidia")
    variants = (OFF, CUSTOM)
    options = (
        Parameter("arch", _arch, ("sm",)),
        Parameter("block", _block),
        Parameter("mma", choice("instruction", ("sync", "wgmma"))),
        FLAGS,
    )
    defaults = MappingProxyType(
        {"arch": "host", "block": DEFAULT_BLOCK, "mma": "sync", "flags": []}
    )
    provides = frozenset({"quantised weights", "dynamic sizes", "multiplier", "batch of one"})
    compiler = CudaCompiler()
    runner = CudaRunner()
    smoke_case = "matmul M=128 N=128 K=128 dtype=f16"

    def why_op_unsupported(self, op: str, variant: Variant) -> str:
        if variant.role == "custom" and find_op(op).family not in _FAMILIES:
            return "the CUDA ukernels are for matmul, attention and STREAM"
        return ""

    def describe(self, context: Context) -> dict[str, str]:
        gpu, missing = find_gpu(context), f"missing: {INSTALL}"
        facts = (
            {"device": f"missing: {gpu}"}
            if isinstance(gpu, str)
            else {
                "device": f"{gpu.name}, sm_{gpu.capability}",
                "memory": f"{format_bytes(gpu.memory_bytes)}, {format_bytes(gpu.l2_bytes)} of L2",
            }
        )
        packages = {"bindings": BINDINGS_PACKAGE, "NVRTC": NVRTC_PACKAGE, "CUPTI": CUPTI_PACKAGE}
        return facts | {name: installed_version(x) or missing for name, x in packages.items()}
