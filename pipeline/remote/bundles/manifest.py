"""What a bundle says of itself. docs/elsewhere.md documents it."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ...core.errors import Status, UsageError
from ...core.files import decode_stored
from ...core.kernels import KernelSource
from ...core.tensors import Outputs
from ...targets import Artifact

FORMAT = 1
FILE_NAME = "bundle.json"


class Entry(Struct, frozen=True, kw_only=True):
    """One row. It has an artifact or a failure."""

    op: str
    params: dict[str, Any]
    target: str
    variant: str
    runtime: str
    config: dict[str, Any]
    outputs: Outputs
    artifact: Artifact | None
    failure: tuple[Status, str] | None
    folder: str | None
    # The folder that holds a user's file or model, with its data.
    program: str | None
    # Each with its error and its reason.
    known_failures: list[tuple[str, str]]


class Manifest(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    commit: str | None
    edited_files: dict[str, str] = {}
    tools: dict[str, str]
    # The version of the runtime that goes with its compiler, and whether that is pip's.
    runtime: str
    needs_iree_dir: bool
    # The CPU's ukernels split their work for this many.
    threads: int
    suites: list[str]
    shard: str | None
    sharded: dict[str, list[str]] = {}
    entries: list[Entry]
    # Users' kernels, by the name of their variant.
    kernels: dict[str, KernelSource] = {}


def read_manifest(folder: Path, name: str) -> Manifest:
    try:
        return decode_stored((folder / FILE_NAME).read_bytes(), Manifest, FORMAT, name)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{name} is damaged, or is no bundle: {error}") from None
