"""The `cpu` target: its options, and what `doctor` says of it."""

import re
from types import MappingProxyType

from ...core.errors import RowError, UsageError
from ...core.parameters import Parameter, boolean, choice
from ...process.host import cpu_identity
from ...toolchain.context import Context
from ..target import Target
from ..user_flags import FLAGS
from .compiler import CpuCompiler
from .data_tiling import AUTO
from .families import FAMILY_NAMES, choose_family
from .planning import KERNEL_OPTIONS
from .processor import host_processor
from .runner import CpuRunner


def _cpu_name(given: object) -> str:
    if not re.fullmatch(r"[\w.-]+", str(given)):
        raise UsageError("must be host, generic or one of LLVM's CPU names, such as znver4")
    return str(given).lower()


def _data_tiling(given: object) -> bool | str:
    return AUTO if str(given).strip().lower() == AUTO else boolean(given)


class CpuTarget(Target):
    name = "cpu"
    aliases = ("llvm-cpu", "host")
    options = (
        Parameter("cpu", _cpu_name),
        Parameter("data_tiling", _data_tiling),
        Parameter("family", choice("ukernel family", ("auto", *FAMILY_NAMES))),
        *KERNEL_OPTIONS,
        FLAGS,
    )
    defaults = MappingProxyType({"cpu": "host", "data_tiling": AUTO, "family": "auto", "flags": []})
    takes_user_kernels = True
    provides = frozenset(
        {"constant weights", "quantised weights", "dynamic sizes", "multiplier", "batch of one"}
    )
    compiler = CpuCompiler()
    runner = CpuRunner()

    def describe(self, context: Context) -> dict[str, str]:
        threads = f"{len(context.cpus)}, on CPUs {', '.join(map(str, context.cpus))}"
        if not context.toolchain.compiles:
            return {"processor": cpu_identity()[0], "threads": threads}
        host = host_processor(context)
        try:
            family = choose_family(host.architecture, host.features).name
        except RowError as error:
            family = error.message
        return {
            "processor": f"{cpu_identity()[0]}; to LLVM, {host.name}",
            "threads": threads,
            "ukernel family": family,
        }
