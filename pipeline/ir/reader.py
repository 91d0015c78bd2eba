"""Reads MLIR in a child process, since its parser can crash or hang."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from ..core.errors import RowError, UsageError
from ..core.tensors import Signature
from ..process.child import Child, ChildModule
from ..toolchain.context import Context
from .sources import KEEP_F64, Source

if TYPE_CHECKING:
    from . import modules
else:
    modules = ChildModule("ukbench.ir.modules")

P = ParamSpec("P")
R = TypeVar("R")

# Most readers go on to rewrite a module for a target, so their fork server imports both once.
_PRELOAD = ("ukbench.rewrite.dispatching", "ukbench.targets")


def call_reader(context: Context, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function that uses MLIR's bindings."""
    child = Child(context.processes, "the MLIR reader", "compile-error", preload=_PRELOAD)
    with contextlib.closing(child):
        return child.call(context.settings.timeout, function, *args, **kwargs)


def converted_text(source: Source, context: Context) -> bytes:
    """The module after the compiler's input conversion, in the syntax that every release reads."""
    with tempfile.TemporaryDirectory(prefix="ukbench-") as folder:
        (Path(folder) / "source.mlir").write_bytes(source.content)
        flags = [
            "--compile-to=input",
            "--mlir-print-op-generic",
            "--mlir-print-debuginfo",
            KEEP_F64,
        ]
        timeout_s = context.settings.timeout
        finished = context.processes.run(
            [context.toolchain.compiler, "source.mlir", *flags], timeout_s, cwd=folder
        )
    return finished.require_success("compile-error", timeout_s).stdout.encode()


def inspect_source(
    source: Source,
    context: Context,
    function: Callable[Concatenate[bytes, str, P], R],
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    """Give `function` a user's module and its name. A module that cannot be read is bad input."""
    try:
        # Another release's own syntax may differ from ours.
        is_ours = context.toolchain.is_bundled
        content = source.content if is_ours else converted_text(source, context)
        return call_reader(context, function, content, source.name, *args, **kwargs)
    except RowError as error:
        place, found, rest = error.message.partition("source.mlir:")
        text = f"{source.name}:{rest}" if found and not place else f"{source.name}: {error.message}"
        raise UsageError(text) from None


def signature_of(source: Source, wanted: Signature, context: Context) -> Signature:
    """Check that the module's `main` fits `wanted`, and find out who allocates its results."""
    outputs = inspect_source(source, context, modules.match_entry_point, wanted)
    return replace(wanted, outputs=outputs)


def needs_f64(source: Source, context: Context) -> bool:
    return inspect_source(source, context, modules.needs_f64)
