"""Where and with what a run was made."""

import dataclasses
import datetime
import os
import platform
from pathlib import Path

import psutil

from ..core.errors import RowError
from ..core.files import digest_file
from ..core.packages import installed_version
from ..process.host import cpu_identity
from ..results.file import Results
from ..toolchain.context import Context
from ..toolchain.iree import runtime_of

_GIT_TIMEOUT_S = 60


def tool_versions(context: Context) -> dict[str, str]:
    bundled_runtime = ["iree-base-runtime"] if context.toolchain.is_bundled else []
    packages = ("ukbench", *bundled_runtime, "ziglang", "numpy", "torch", "onnxruntime")
    return {
        "python": platform.python_version(),
        "iree-compile": context.toolchain.version or "not installed",
        **{name: version for name in packages if (version := installed_version(name))},
    }


def empty_results(context: Context, out: Path | None = None) -> Results:
    """What changes in `out` is the run's own doing, and no edit."""
    commit, root = _checkout(context)
    model, features = cpu_identity()
    settings = dataclasses.asdict(context.settings)
    return Results(
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        complete=False,
        commit=commit,
        edited_files=_edited_files(root, out, context) if root else {},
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


def _checkout(context: Context) -> tuple[str | None, Path | None]:
    """The commit and the root of the repository that the run was started in, if any."""
    if not (answer := _git(context, "rev-parse", "HEAD", "--show-cdup")):
        return None, None
    commit, _, up = answer.partition("\n")
    return commit, Path(up.strip()).resolve()


def _edited_files(root: Path, out: Path | None, context: Context) -> dict[str, str]:
    """Files that git does not track are no edits: results and downloads are among them."""
    status = _git(context, "status", "--porcelain", "-z", "--untracked-files=no", "--no-renames")
    if status is None:
        return {".": "git status failed"}
    paths = {entry[3:]: root / entry[3:] for entry in status.split("\0") if entry}
    own = out.resolve() if out and not root.is_relative_to(out.resolve()) else None
    return {
        name: digest_file(path)[:16] if os.access(path, os.R_OK) and path.is_file() else ""
        for name, path in paths.items()
        if not (own and path.is_relative_to(own))
    }


def _git(context: Context, *arguments: str) -> str | None:
    try:
        finished = context.processes.run(["git", "--no-optional-locks", *arguments], _GIT_TIMEOUT_S)
    except RowError:
        return None
    return finished.stdout if finished.returncode == 0 else None
