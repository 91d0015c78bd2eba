"""Runs bishengir-compile on one kernel, and is not fooled by how it reports."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import RowError
from ...core.packages import installed_version, package_folder
from ...process.processes import Finished
from ..steps import BuildSteps
from .chips import Chip
from .evidence import SPACES, Evidence, read_evidence
from .hivm.parsing import PRINT_FLAGS
from .library import PREFIX, library_routines

DISTRIBUTION = "ascendnpu-ir"
INSTALL = "pip install 'ukbench[ascend]' (in a checkout, `make setup-ci`)"
KERNELS = "kernels"
IR_FILE = "module.hivm.opt.mlir"
# The same IR, in the form that ukbench runs.
GENERIC_FILE = "generic.mlir"
OBJECT_FILE = "kernel.o"
_NO_BACK_END = "no-back-end"
_FLAGS = ("--enable-hfusion-compile", "--enable-triton-kernel-compile", "--mlir-disable-threading")

_MAX_DIAGNOSTIC = 600
_DIAGNOSTIC = re.compile(r"\[ERROR\]|error:|Assertion|Stack dump|UNREACHABLE|Unknown command")
# These end every failure, and say nothing of its cause.
_SUMMARY = re.compile(r"Failed to run \w+ pipeline|\[ERROR\] Executing:")
_OVERFLOW = re.compile(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available")


@dataclass(frozen=True)
class Bisheng:
    chip: Chip
    package: Path
    version: str
    # CANN's, which makes a device object from the IR.
    back_end: Path | None

    @property
    def fingerprint(self) -> list[object]:
        stamp = self.back_end and self.back_end.stat().st_mtime_ns
        return [str(self.package), self.version, str(self.back_end), stamp]

    def flags(self, more: Sequence[str]) -> list[str]:
        return [f"--target={self.chip.compiler_target}", *_FLAGS, *more]

    def compile(self, name: str, text: str, flags: Sequence[str], steps: BuildSteps) -> Evidence:
        """Leaves the kernel and all that is made of it in a new folder."""
        folder, binaries = Path(KERNELS, name), self.package / "bin"
        (steps.folder / folder).mkdir(parents=True)
        (steps.folder / folder / "kernel.mlir").write_text(text, encoding="utf-8")

        def arguments(out: Path) -> list[str]:
            outputs = [f"--save-temps={out}", "-o", str(out / OBJECT_FILE)]
            return [str(folder / "kernel.mlir"), *flags, *outputs]

        # The binary for A5 and the back end are both found through the PATH.
        self._write_idle_back_end(steps)
        again = folder / "rebuilt"
        search = f'PATH={shlex.quote(str(binaries))}:"$PATH:$PWD/{_NO_BACK_END}"'
        steps.record_shell(f"{search} {shlex.join(['bishengir-compile', *arguments(again)])}")
        places = [binaries, *os.get_exec_path(), steps.folder.absolute() / _NO_BACK_END]
        path = {"PATH": os.pathsep.join(map(str, places))}
        finished = steps.attempt([str(binaries / "bishengir-compile"), *arguments(folder)], path)
        if problem := self._problem(finished, steps.folder / folder):
            raise RowError("compile-error", f"{name}: {problem}")
        evidence = read_evidence((steps.folder / folder / IR_FILE).read_text(errors="replace"))
        if not evidence.cores or not any(usage.used for usage in evidence.resources.values()):
            problem = "its IR has no planned memory, or is in a form that ukbench cannot read"
        # The compiler calls a routine by a name that it builds, whether or not it exists.
        if missing := sorted({x.removeprefix(PREFIX) for x in evidence.routines} - self.routines):
            problem = f"it would not link: the library has no {', '.join(missing)}"
        if problem:
            raise RowError("compile-error", f"{name}: {problem}")
        reader = [str(binaries / self.chip.reader), *PRINT_FLAGS, str(folder / IR_FILE)]
        steps.attempt([*reader, "-o", str(folder / GENERIC_FILE)], path)
        return evidence

    def _write_idle_back_end(self, steps: BuildSteps) -> None:
        """It stands last on the PATH, and does nothing.

        Without any, the compiler fails whatever it was given. For A5 it then also tries five times,
        and prints errors that it had recovered from.
        """
        tool = Path(_NO_BACK_END, self.chip.back_end)
        if (steps.folder / tool).exists():
            return
        (steps.folder / _NO_BACK_END).mkdir()
        (steps.folder / tool).write_text("#!/bin/sh\n")
        (steps.folder / tool).chmod(0o755)
        # A copy of the folder may lack the file, or its run bit.
        steps.record_shell(f"mkdir -p {_NO_BACK_END}; echo '#!/bin/sh' > {tool}; chmod +x {tool}")

    def _problem(self, finished: Finished, folder: Path) -> str:
        output = finished.stderr + finished.stdout
        if overflow := _OVERFLOW.search(output):
            space, needed, held = overflow[1], int(overflow[2]) // 8, int(overflow[3]) // 8
            return f"it needs {needed} bytes of {SPACES.get(space, space)}, which holds {held}"
        for line in output.splitlines():
            if _DIAGNOSTIC.search(line) and not _SUMMARY.search(line):
                return line.strip()[:_MAX_DIAGNOSTIC]
        if finished.returncode:
            return f"bishengir-compile exited with status {finished.returncode}"
        wanted = (IR_FILE, OBJECT_FILE) if self.back_end else (IR_FILE,)
        absent = [name for name in wanted if not (folder / name).exists()]
        return f"bishengir-compile wrote no {absent[0]}" if absent else ""

    @property
    def routines(self) -> frozenset[str]:
        return library_routines(self.package / "lib", self.chip.library_files)


def find_compiler(chip: Chip) -> Bisheng:
    version = installed_version(DISTRIBUTION)
    if version is None:
        raise RowError("unavailable", f"Huawei's compiler, {DISTRIBUTION}, is missing: {INSTALL}")
    back_end = shutil.which(chip.back_end)
    return Bisheng(
        chip, package_folder("ascendnpuir"), version, Path(back_end) if back_end else None
    )
