"""What every target with ukernels of ours does: rewrite a module, and keep the kernels' sources."""

import hashlib
import os
import shlex
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.dynamic import factors_of
from ..core.errors import RowError, UsageError
from ..core.files import digest_files
from ..ir.reader import call_reader, converted_text
from ..ir.sources import SOURCE_DIGESTS, Source
from ..ir.work.interface import K
from ..ir.work.kinds import Work
from ..process.child import ChildModule
from ..results.rows import Rewrite
from ..toolchain.context import Context
from .artifact import REBUILT_BINARY, SOURCE_FILE
from .steps import BuildSteps

if TYPE_CHECKING:
    from ..rewrite import dispatching
else:
    dispatching = ChildModule("ukbench.rewrite.dispatching")

LOWERED_FILE = "lowered.mlir"
_MAX_REASONS = 10


def source_key(source: Source) -> str:
    """A module that links files of its own is never cached, since they may have changed."""
    return uuid.uuid4().hex if source.links_files else hashlib.sha256(source.content).hexdigest()


def search_flags(source: Source) -> list[str]:
    places = [".", *([source.path.absolute().parent] if source.path else []), Path.cwd()]
    return [f"--iree-hal-executable-object-search-path={x}" for x in places if source.links_files]


def lower(
    source: Source, target: str, choose: Callable[[Work], K], steps: BuildSteps, context: Context
) -> tuple[Rewrite, dict[str, K]]:
    """Write LOWERED_FILE if anything is taken. Also returns the kernels to build, by symbol."""
    # Generic form is the syntax that other releases are most likely to share with ours.
    generic_form = not context.toolchain.is_bundled
    try:
        content = converted_text(source, context) if source.needs_conversion else source.content
        text, kernels, left, taken = call_reader(
            context, dispatching.rewrite, content, choose, generic_form
        )
    except (RowError, UsageError) as error:
        steps.log(f"{error}\n")
        options = [f"--target={target}", "--ukernels=custom"]
        steps.record(["ukbench", "compile", SOURCE_FILE, *options, "-o", REBUILT_BINARY])
        status = error.status if isinstance(error, RowError) else "compile-error"
        raise RowError(status, f"the ukernel rewrite failed: {error}") from None
    if kernels:
        (steps.folder / LOWERED_FILE).write_text(text, encoding="utf-8")
    return Rewrite(taken=len(taken), left=left, places=taken), kernels


def what_was_left(rewrite: Rewrite) -> str:
    if rewrite.left:
        more = len(rewrite.left) - _MAX_REASONS
        reasons = rewrite.left[:_MAX_REASONS] + [f"and {more} more, in the results"] * (more > 0)
        return f"left to IREE: {'; '.join(reasons)}"
    return "" if rewrite.taken else "left to IREE: the module has no contraction, attention or task"


def c_size(size: int, holder: str = "c.") -> str:
    """As wide as size_t. A dynamic size is read from the `sizes` of `holder`."""
    static, numbers = factors_of(size)
    factors = " * ".join([f"{static}ul", *(f"{holder}sizes[{x}]" for x in numbers)])
    return f"({factors})" if numbers else factors


def specialise(
    file: str, macros: Mapping[str, object], sizes: Mapping[str, int], holder: str = "c."
) -> str:
    """Source that builds a file of ukernels/ for one problem."""
    values = {**macros, **{name: c_size(size, holder) for name, size in sizes.items()}}
    lines = [f"#define {name} {value}".rstrip() for name, value in values.items()]
    return "\n".join([*lines, f'#include "{file}"', ""])


def keep_kernel_source(
    name: str,
    text: str,
    rebuild: Sequence[Sequence[str]],
    steps: BuildSteps,
    others: Sequence[str] = (),
) -> None:
    """The script runs `rebuild` only after an edit, so it otherwise needs only IREE's tools.

    `others` are the further files of the build's folder that the kernel is made from.
    """
    source = steps.folder / name
    source.write_text(text)
    own = [source, *(steps.folder / each for each in others)]
    digests = digest_files(steps.folder, [*own, *sorted(steps.folder.glob("ukernels/*"))])
    record = source.with_suffix(SOURCE_DIGESTS)
    record.write_bytes(os.fsencode("".join(f"{x}  {file}\n" for file, x in digests.items())))
    steps.record_shell(f"if ! sha256sum --check --status {record.name}; then")
    for command in rebuild:
        steps.record_shell(f"  {shlex.join(command)}")
    steps.record_shell(f"  sha256sum {shlex.join([name, *others])} ukernels/* > {record.name}\nfi")
