"""Where and with what a run was made."""

import dataclasses
import datetime
import os
import platform

import psutil

from ..core.errors import RowError
from ..core.packages import installed_version
from ..process.host import cpu_identity
from ..results.file import Results
from ..toolchain.context import Context
from ..toolchain.iree import runtime_of

_GIT_TIMEOUT_S = 10


def tool_versions(context: Context) -> dict[str, str]:
    bundled_runtime = ["iree-base-runtime"] if context.toolchain.is_bundled else []
    packages = ("ukbench", *bundled_runtime, "ziglang", "numpy", "torch", "onnxruntime")
    return {
        "python": platform.python_version(),
        "iree-compile": context.toolchain.version or "not installed",
        **{name: version for name in packages if (version := installed_version(name))},
    }


def empty_results(context: Context) -> Results:
    model, features = cpu_identity()
    settings = dataclasses.asdict(context.settings)
    return Results(
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        complete=False,
        commit=_commit(context),
        machine={
            "cpu": model,
            "architecture": platform.machine(),
            "features": list(features),
            "logical_cpus": os.cpu_count(),
            "cpus_used": list(context.cpus),
            "memory_bytes": psutil.virtual_memory().total,
            "kernel": platform.release(),
        },
        tools=tool_versions(context),
        runtime=runtime_of(context.toolchain),
        settings={
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in settings.items()
        },
        matrix=None,
        suites=[],
        shard=None,
        rows=[],
    )


def _commit(context: Context) -> str | None:
    """The commit of the repository that the run was started in, if there is one."""
    try:
        finished = context.processes.run(["git", "rev-parse", "HEAD"], _GIT_TIMEOUT_S)
    except RowError:
        return None
    return finished.stdout.strip() if finished.returncode == 0 else None
