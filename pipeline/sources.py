"""The MLIR that goes to a compiler: generated for a case, or a user's file."""

import codecs
import contextlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .child import Child
from .context import Context
from .errors import RowError, UsageError
from .files import read_limited
from .tensors import Signature

# Models with their weights inline reach a few hundred MiB.
MAX_SOURCE_BYTES = 2 << 30


@dataclass(frozen=True)
class Source:
    content: bytes
    # Where a user's module came from.
    path: Path | None = None

    @property
    def name(self) -> str:
        return str(self.path or "source.mlir")


def read_source(path: Path) -> Source:
    return Source(read_limited(path, MAX_SOURCE_BYTES).removeprefix(codecs.BOM_UTF8), path)


def ask_mlir(context: Context, function: str, *arguments: object) -> Any:
    """Call into `lowering`, in a process of its own: MLIR's parser can crash or hang."""
    child = Child(context.processes, "the MLIR reader", "compile-error")
    with contextlib.closing(child):
        return child.call(f"lowering.{function}", *arguments, timeout_s=context.settings.timeout)


def _portable_text(source: Source, context: Context) -> bytes:
    """The module as our parser reads it. Another release's own syntax may differ from ours."""
    if context.toolchain.is_bundled:
        return source.content
    with tempfile.TemporaryDirectory(prefix="ukbench-") as folder:
        (Path(folder) / "source.mlir").write_bytes(source.content)
        flags = ["--compile-to=input", "--mlir-print-op-generic"]
        timeout_s = context.settings.timeout
        finished = context.processes.run(
            [context.toolchain.compiler, "source.mlir", *flags], timeout_s, cwd=folder
        )
    return finished.require_success("compile-error", timeout_s).stdout.encode()


def check_source(source: Source, context: Context, function: str, *arguments: object) -> Any:
    """Read a user's module before anything compiles. If it cannot be read, it is bad input."""
    try:
        return ask_mlir(context, function, _portable_text(source, context), source.name, *arguments)
    except RowError as error:
        raise UsageError(f"{source.name}: {error.message.removeprefix('source.mlir:')}") from None


def signature_of(source: Source, wanted: Signature, context: Context) -> Signature:
    outputs = check_source(source, context, "modules:match_entry_point", wanted)
    return replace(wanted, outputs=outputs)
