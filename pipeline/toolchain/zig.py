"""The C compiler: clang, as pip's ziglang ships it."""

import platform
from pathlib import Path

from ..core.packages import package_folder
from .context import Context


def zig() -> str:
    return str(package_folder("ziglang") / "zig")


def zig_environment(cache: Path | str) -> dict[str, str]:
    return dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache))


def compile_library(source: Path, folder: Path, context: Context) -> Path:
    """For this machine. It takes the C library from the process that loads it."""
    code, library = (folder / f"{source.stem}{suffix}" for suffix in (".o", ".so"))
    target, timeout_s = f"{platform.machine()}-linux-gnu", context.settings.timeout
    for arguments in (
        ["cc", "-target", target, "-O2", "-fPIC", "-c", str(source), "-o", str(code)],
        ["ld.lld", "-shared", str(code), "-o", str(library)],
    ):
        finished = context.processes.run(
            [zig(), *arguments], timeout_s, environment=zig_environment(folder)
        )
        finished.require_success("unavailable", timeout_s)
    return library
