"""Finds a user's iree-amd-aie build, Peano and Vitis, and says how to get what is missing."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import RowError
from ...toolchain.context import Context

_PROBE_TIMEOUT_S = 60
# The driver was renamed, and its flags with it. Neither name is an alias of the other.
_NATIVE_DRIVERS = ("amdxdna", "xrt-lite")
_LICENCES = ("XILINXD_LICENSE_FILE", "LM_LICENSE_FILE")
_PEANO_TOOLS = ("bin/clang", "bin/opt", "bin/llc")

REMEDIES = {
    "compiler": "build IREE with the plugin, as the README of github.com/nod-ai/iree-amd-aie says",
    "runtime": "the same build has it, unless its amdxdna driver was turned off",
    "Peano": "run build_tools/download_peano.sh in iree-amd-aie, which makes llvm-aie/",
    "Chess": "AMD's Vitis has it, under a licence. Only npu1's ukernels need it",
}


@dataclass(frozen=True)
class Install:
    root: Path | None
    peano: Path | None
    vitis: Path | None
    # The runtime's name for the HAL that was asked for.
    driver: str | None
    # What is wrong with each part that cannot be used, by the keys of REMEDIES.
    problems: dict[str, str]

    @property
    def fingerprint(self) -> list[tuple[int, int]]:
        """Peano's wheel is upgraded in place."""
        tools = [self.peano / name for name in _PEANO_TOOLS] if self.peano else []
        return [(x.stat().st_size, x.stat().st_mtime_ns) for x in tools if x.exists()]


def find_install(hal: str, context: Context) -> Install:
    settings = context.settings
    root, peano, vitis = (
        Path(each).expanduser().absolute() if each else None
        for each in (settings.iree_dir, settings.peano_dir, settings.vitis_dir)
    )
    problems = {
        "Peano": _folder_problem("--peano-dir", peano, "bin/clang"),
        "Chess": _folder_problem("--vitis-dir", vitis, "aietools") or _licence_problem(),
    }
    driver = None
    if root is None:
        problems = {"compiler": "--iree-dir is not given", **problems}
    else:
        driver, runtime_problem = _find_driver(hal, context)
        problems = {"compiler": _compiler_problem(context), "runtime": runtime_problem, **problems}
    return Install(root, peano, vitis, driver, {part: x for part, x in problems.items() if x})


def _folder_problem(option: str, folder: Path | None, mark: str) -> str:
    if folder is None:
        return f"{option} is not given"
    return "" if (folder / mark).exists() else f"{option}: there is no {mark} in {folder}"


def _licence_problem() -> str:
    has_licence = any(name in os.environ for name in _LICENCES)
    return "" if has_licence else f"neither {' nor '.join(_LICENCES)} names a licence"


def _listed(tool: Path, flag: str, context: Context) -> list[str]:
    """The first word of each line."""
    finished = context.processes.run([tool, flag], _PROBE_TIMEOUT_S)
    listing = finished.require_success("unavailable", _PROBE_TIMEOUT_S).stdout
    return re.findall(r"^\s*([\w-]+)", listing, re.MULTILINE)


def _compiler_problem(context: Context) -> str:
    compiler = context.toolchain.compiler
    try:
        backends = _listed(compiler, "--iree-hal-list-target-backends", context)
    except RowError as error:
        return error.message
    return "" if "amd-aie" in backends else f"{compiler} has no amd-aie back end"


def _find_driver(hal: str, context: Context) -> tuple[str | None, str]:
    names = ("xrt",) if hal == "xrt" else _NATIVE_DRIVERS
    try:
        tool = context.toolchain.tool("iree-run-module")
        drivers = _listed(tool, "--list_drivers", context)
    except RowError as error:
        return None, error.message
    driver = next((name for name in names if name in drivers), None)
    return driver, "" if driver else f"{tool} has no {' or '.join(names)} driver"
