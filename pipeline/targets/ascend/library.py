"""Lists the routines of Huawei's library.

It is LLVM bitcode that stock LLVM cannot read, and its names run together, so that a search would
take one for the start of another. The table of symbols that follows the module is standard.
"""

import struct
from functools import cache
from pathlib import Path

_SYMBOL_TABLE, _STRING_TABLE = 25, 23
_MAGIC_BYTES = 4
# Each table is one blob, after its block's abbreviation and its length.
_BLOB_START = 8
# From LLVM's IRSymtab.h.
_SYMBOL_RANGE_AT = 28
_SYMBOL = struct.Struct("<II12xI")
_UNDEFINED = 1 << 3
PREFIX = "_mlir_ciface_"


@cache
def library_routines(folder: Path, files: str) -> frozenset[str]:
    names = (name for path in folder.glob(files) for name in _defined(path))
    # The parts for kernels on both kinds of core add .cube or .vector.
    return frozenset(
        x.removeprefix(PREFIX).partition(".")[0] for x in names if x.startswith(PREFIX)
    )


def _defined(path: Path) -> list[str]:
    blocks, content = {}, memoryview(path.read_bytes())[_MAGIC_BYTES:]
    while content:
        header, words = struct.unpack_from("<II", content)
        blocks[header >> 2 & 0xFF], content = content[8 : 8 + 4 * words], content[8 + 4 * words :]
    symbols, strings = (blocks[each][_BLOB_START:] for each in (_SYMBOL_TABLE, _STRING_TABLE))
    first, count = struct.unpack_from("<II", symbols, _SYMBOL_RANGE_AT)
    entries = _SYMBOL.iter_unpack(symbols[first : first + count * _SYMBOL.size])
    return [
        str(strings[at : at + n], "ascii") for at, n, flags in entries if not flags & _UNDEFINED
    ]
