"""Compiles a stored row again, to see what IREE chose and in which pass two rows part."""

import contextlib
import difflib
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from ...core.errors import RowError, UsageError
from ...core.kernels import COPY, KernelSource
from ...gate.retiming import Side, find_tools, runtime_id
from ...ir.reader import call_reader
from ...process.child import ChildModule
from ...targets.artifact import SOURCE_FILE
from ...targets.rewriting import LOWERED_FILE
from ...toolchain.context import Context
from ...toolchain.iree import Toolchain, runtime_of
from .evidence import Choice

if TYPE_CHECKING:
    from ...ir import configurations
else:
    configurations = ChildModule("ukbench.ir.configurations")

_ELIDED = (
    "--mlir-elide-elementsattrs-if-larger=16",
    "--mlir-elide-resource-strings-if-larger=16",
)
_AFTER_EACH_PASS = (
    "--mlir-print-ir-after-all",
    "--mlir-print-ir-module-scope",
    "--mlir-disable-threading",
    # What follows is the host's code.
    "--compile-to=executable-targets",
    *_ELIDED,
)
_BANNER = re.compile(r"// -----// IR Dump After (.*?)(?:\{| \('| //-----)")
# These repeat the flags, and so differ from the first pass on.
_TARGETS = ("#executable_target", "#device_target")
_DIFF_LINES, _DIFF_COLUMNS = 40, 200


class Parting(NamedTuple):
    """Where two builds first differ, as a sentence, and how."""

    sentence: str
    diff: Sequence[str] = ()


class _Dump(NamedTuple):
    number: int
    name: str
    before: list[str]
    after: list[str]


def toolchain_of(side: Side, context: Context) -> Toolchain:
    own = context.toolchain
    is_own = runtime_id(side.results) == runtime_of(own)["id"]
    if found := own if is_own else find_tools(side.results, context):
        return found
    raise RowError("unavailable", "the build of IREE that made it is gone")


def _module_of(side: Side) -> Path:
    is_rewritten = side.row.rewrite and side.row.rewrite.taken
    module = side.folder / (LOWERED_FILE if is_rewritten else SOURCE_FILE)
    if not (side.row.build and module.is_file()):
        raise RowError("unavailable", f"{module} is missing")
    return module


@contextlib.contextmanager
def _compiling(side: Side, context: Context) -> Iterator[tuple[list[str | Path], str]]:
    """The row's command and a folder to run it in, which leaves the row's own as it is."""
    module, build = _module_of(side), side.row.build
    flags = [x for x in (build.flags if build else ()) if not re.match("--[^=]*(dump|print)", x)]
    with tempfile.TemporaryDirectory(prefix="ukbench-") as folder:
        for file in (module, *side.folder.glob("*.o")):
            Path(folder, file.name).symlink_to(file.absolute())
        yield [toolchain_of(side, context).compiler, module.name, *flags], folder


def choices_of(side: Side, context: Context) -> list[Choice]:
    flags = ("--compile-to=executable-configurations", "--mlir-print-debuginfo", *_ELIDED)
    timeout_s = context.settings.timeout
    with _compiling(side, context) as (command, folder):
        finished = context.processes.run(
            [*command, *flags, "--mlir-print-op-generic"], timeout_s, cwd=folder
        )
    text = finished.require_success("compile-error", timeout_s).stdout.encode()
    found = call_reader(context, configurations.read_dispatches, text)
    return [Choice(**each._asdict()) for each in found]


def find_parting(sides: Sequence[Side], names: Sequence[str], context: Context) -> Parting:
    for sentence, files in _inputs(sides):
        if diff := _diff([*map(_lines_of, files)], names):
            return Parting(sentence, diff)
    with _dumps(sides[0], context) as ones, _dumps(sides[1], context) as others:
        for one, other in zip(ones, others, strict=False):
            if one.after != other.after:
                # If two passes made these, the other side was still unchanged after the earlier.
                first = min(one, other, key=lambda dump: dump.number)
                texts = (x.after if x.name == first.name else x.before for x in (one, other))
                sentence = f"The IR first differs after the pass {first.name}."
                return Parting(sentence, _diff([*texts], names))
    return Parting("The IR is the same after each pass that both ran, down to LLVM's dialect.")


def _inputs(sides: Sequence[Side]) -> Iterator[tuple[str, list[Path]]]:
    """Pairs of files that the builds start from, each with what to say if they differ."""

    def shared(*patterns: str) -> Iterator[tuple[str, list[Path]]]:
        one, other = (
            {
                x.relative_to(side.folder)
                for each in patterns
                for x in side.folder.glob(each)
                if x.is_file()
            }
            for side in sides
        )
        for name in sorted(one & other):
            yield f"The kernel's {name} differs.", [side.folder / name for side in sides]

    modules = [*map(_module_of, sides)]
    yield "The MLIR differs before any pass.", [side.folder / SOURCE_FILE for side in sides]
    with contextlib.suppress(UsageError):
        kernels = [KernelSource.load(side.folder) for side in sides]
        yield "The kernel's C differs.", [Path(each.root, each.main) for each in kernels]
    yield from shared(f"{COPY}/**/*")
    yield "The IR first differs after ukbench's own rewrite, before any of IREE's passes.", modules
    yield from shared("*.c", "ukernels/*")


def _lines_of(file: Path) -> list[str]:
    return file.read_text(encoding="utf-8", errors="replace").splitlines()


def _diff(texts: Sequence[list[str]], names: Sequence[str]) -> list[str]:
    lines = [*difflib.unified_diff(texts[0], texts[1], names[0], names[1], n=1, lineterm="")]
    more = len(lines) - _DIFF_LINES
    return [x[:_DIFF_COLUMNS] for x in lines[:_DIFF_LINES]] + [f"and {more} more lines"] * (
        more > 0
    )


@contextlib.contextmanager
def _dumps(side: Side, context: Context) -> Iterator[Iterator[_Dump]]:
    """The module after each pass that changes it. All of them would not fit in memory."""
    processes, timeout_s = context.processes, context.settings.timeout
    with _compiling(side, context) as (command, folder):
        process = processes.start(
            [*command, *_AFTER_EACH_PASS],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        deadline = time.monotonic() + timeout_s
        timer = threading.Timer(timeout_s, processes.stop, [process])

        def whole(stream: IO[bytes]) -> Iterator[_Dump]:
            yield from _changes(stream)
            status = process.wait()
            if status and time.monotonic() > deadline:
                raise RowError("timeout", f"the passes did not end within {timeout_s:g} s")
            if status:
                raise RowError("compile-error", f"iree-compile ended with status {status}")

        assert process.stderr is not None
        try:
            timer.start()
            yield whole(process.stderr)
        finally:
            timer.cancel()
            processes.stop(process)
            process.stderr.close()


def _changes(stream: IO[bytes]) -> Iterator[_Dump]:
    number, name, before, lines = 0, "", list[str](), list[str]()
    for line in (each.decode(errors="replace").rstrip() for each in stream):
        if banner := _BANNER.match(line):
            if name and lines != before:
                yield _Dump(number, name, before, lines)
                before = lines
            number, name, lines = number + 1, banner[1], []
        elif line and not line.startswith(_TARGETS):
            lines.append(line)
