"""Reads what a user's kernel defines and needs from its object file."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from ....core.errors import RowError
from .plans import Entry

# Compiled after the user's file, so that the sizes of these symbols give the macros' values.
PROBES = """
#if defined(UK_M0) && defined(UK_N0) && defined(UK_K0)
static const char ukbench_m0[UK_M0] __attribute__((used)) = {0};
static const char ukbench_n0[UK_N0] __attribute__((used)) = {0};
static const char ukbench_k0[UK_K0] __attribute__((used)) = {0};
#endif
#ifdef UK_TAKES_TRANSPOSES
static const char ukbench_takes_transposes __attribute__((used)) = 0;
#endif
"""
_LINKED = {"memset", "memcpy", "memmove", "memcmp", "_GLOBAL_OFFSET_TABLE_"}
_ENTRIES = ("uk_matmul", "uk_tile")
_MAX_TILE_SIDE = 256
# The extensions whose names in Intel's manuals are LLVM's, but for case and punctuation.
_EXTENSIONS = re.compile(r"AVX|AMX|FMA|F16C|XOP|GFNI|VAES|SSE4A")


@dataclass(frozen=True)
class KernelObject:
    entry: Entry
    # Its global symbols.
    defined: list[str]


def read_object(path: Path, name: str) -> KernelObject:
    """`name` is that of the user's file, for messages."""
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        symbols = [x for x in table.iter_symbols() if x.name] if table else []  # type: ignore[attr-defined]
    needed = {x.name for x in symbols if x["st_shndx"] == "SHN_UNDEF"}
    own = [x for x in symbols if x.name not in needed]
    defined = [x.name for x in own if x["st_info"]["bind"] != "STB_LOCAL"]
    sizes = {x.name: x["st_size"] for x in own}
    found = [entry for entry in _ENTRIES if entry in defined]
    tile = [sizes.get(f"ukbench_{side}0", 0) for side in "mnk"]
    if len(found) != 1:
        problem = "both uk_matmul and uk_tile" if found else "neither uk_matmul nor uk_tile"
        raise RowError("compile-error", f"{name} defines {problem}; it must define one of them")
    if any(x["st_info"]["type"] == "STT_TLS" for x in symbols):
        raise RowError(
            "compile-error", f"{name} has thread-local variables, which IREE cannot load"
        )
    if missing := sorted(needed - _LINKED):
        raise RowError(
            "compile-error",
            f"{name} needs {', '.join(missing)}, which cannot be linked: IREE gives a kernel no "
            "library but memset, memcpy, memmove and memcmp",
        )
    if found == ["uk_matmul"]:
        return KernelObject(Entry(None, "ukbench_takes_transposes" in sizes), defined)
    if not all(1 <= side <= _MAX_TILE_SIDE for side in tile):
        raise RowError(
            "compile-error",
            f"{name} defines uk_tile, so it must #define UK_M0, UK_N0 and UK_K0, each from 1 to "
            f"{_MAX_TILE_SIDE}",
        )
    return KernelObject(Entry((tile[0], tile[1], tile[2])), defined)


def lacking_instructions(path: Path, features: Collection[str]) -> list[str]:
    """For each x86 extension that the object uses and the CPU lacks, one instruction of it."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        if elf["e_machine"] != "EM_X86_64":
            return []
        code = [x.data() for x in elf.iter_sections() if x.name.startswith(".text")]
    # It is installed only on x86.
    import iced_x86

    names = {number: name for name, number in vars(iced_x86.CpuidFeature).items() if name.isupper()}
    present, lacking = {re.sub(r"\W|_", "", x).upper() for x in features}, dict[str, str]()
    for instruction in (x for each in code for x in iced_x86.Decoder(64, each)):
        for name in map(names.__getitem__, instruction.cpuid_features()):
            if _EXTENSIONS.match(name) and name.replace("_", "") not in present:
                lacking.setdefault(name, f"`{instruction}` ({name})")
    return [*lacking.values()]
