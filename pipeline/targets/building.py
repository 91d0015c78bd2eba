"""What every build does: go through the cache, run iree-compile, and collect its dumps."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ..core.assets import MLIR, PACKAGE, UKERNELS
from ..core.errors import RowError
from ..core.files import digest_files
from ..toolchain.context import Context
from .artifact import Artifact
from .steps import BuildSteps
from .user_flags import dump_folders

RECORD_AT_EACH_CALL = ("--iree-hal-memoization=false", "--iree-hal-indirect-command-buffers=false")
_ARTIFACT_FILE = "artifact.json"
_DUMPS = ".evidence"


def cached_artifact(
    folder: Path,
    inputs: Sequence[object],
    build: Callable[[BuildSteps], Artifact],
    context: Context,
) -> Artifact:
    """`inputs` is all that shapes the artifact, beside the compiler and our own code."""

    def fill() -> None:
        artifact = build(BuildSteps(folder, context))
        (folder / _ARTIFACT_FILE).write_bytes(msgspec.json.encode(artifact))

    key = [*inputs, context.toolchain.fingerprint, own_code()]
    cached = context.cache.fill(folder, key, fill)
    artifact = msgspec.json.decode((folder / _ARTIFACT_FILE).read_bytes(), type=Artifact)
    return replace(artifact, build=replace(artifact.build, cached=cached))


def compile_module(
    module: str, flags: Sequence[str], binary: str, steps: BuildSteps, context: Context
) -> None:
    toolchain = context.toolchain
    steps.run([str(toolchain.compiler), module, *flags, "-o", binary], toolchain.linker_environment)
    if not (steps.folder / binary).is_file():
        raise RowError("compile-error", "iree-compile wrote no binary")


@contextlib.contextmanager
def dump_folder(flags: Sequence[str], steps: BuildSteps) -> Iterator[Path]:
    """Where to send the compiler's dumps. A user whose `flags` asked for them gets a copy."""
    dumps = steps.folder / _DUMPS
    try:
        yield dumps
    finally:
        for theirs in dump_folders(flags) if dumps.exists() else ():
            shutil.copytree(dumps, steps.folder / theirs, dirs_exist_ok=True)
        shutil.rmtree(dumps, ignore_errors=True)


@cache
def own_code() -> list[dict[str, str]]:
    """Everything of ours that shapes an artifact."""
    patterns = [f"{stage}/**/*.py" for stage in ("core", "workloads", "ir", "rewrite", "targets")]
    return [
        digest_files(PACKAGE, [path for each in patterns for path in PACKAGE.glob(each)]),
        digest_files(MLIR, MLIR.glob("*/*")),
        digest_files(UKERNELS, [*UKERNELS.glob("cpu/*"), *UKERNELS.glob("cuda/*")]),
    ]
