"""Reads what the plugin built from the files that it dumps, and never from its flags."""

import re
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from .options import UKERNEL_KINDS

_CALLED = re.compile(rf"^declare [^@\n]*@((?:{'|'.join(UKERNEL_KINDS)})_\w+)\(", re.MULTILINE)


def ukernels_called(dumps: Path) -> list[str] | None:
    """The ukernels in the cores' LLVM IR, matmuls first. None if there is no IR."""
    texts = [path.read_text(errors="replace") for path in dumps.rglob("input.ll")]
    names = {name for text in texts for name in _CALLED.findall(text)}
    return sorted(names) if texts else None


def program_sizes(dumps: Path) -> list[int]:
    """The bytes of program memory in each core's executable."""
    return [size for path in dumps.rglob("*.elf") if (size := _program_bytes(path))]


def _program_bytes(path: Path) -> int:
    """Chess writes more than one segment of code."""
    with path.open("rb") as file:
        try:
            segments = list(ELFFile(file).iter_segments("PT_LOAD"))
        except ELFError:
            return 0
    return sum(each["p_memsz"] for each in segments if each["p_flags"] & P_FLAGS.PF_X)
