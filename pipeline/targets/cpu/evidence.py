"""Reads what a binary holds from the compiler's output, and never from its flags."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

# Linked objects stay calls to outside functions.
_LINKED = re.compile(r"^declare [^@\n]*@(?!llvm\.)(\w+)\(", re.MULTILINE)
# IREE picks a tile function at compile time and inlines it. Its name survives in the label of
# the block after it, or else in its alias scopes, beside those of the helpers that it inlined.
_LABEL = re.compile(r"^(?:define [^@\n]*@)?(iree_uk_\w+?_tile_\w+)[.(]", re.MULTILINE)
_SCOPE = re.compile(r'!"(iree_uk_mmt4d_tile_\w+)"')
_ENTRY = re.compile(r"call [^@\n]*@(iree_uk_\w+)\(")
_WITHOUT_PRODUCTS = (
    "iree_uk_pack",
    "iree_uk_unpack",
    "ukbench_pack_",
    "ukbench_paged_merge",
    "ukbench_paged_soft",
)
_TILES = re.compile(r"lowering_config<([^<>]*)>")
# A module imports this to submit a command buffer, and with the suffix to replay one that was
# recorded earlier on new bindings.
_SUBMIT = re.compile(rb"hal\.device\.queue\.execute(\.indirect)?\0")


def ukernels_in(optimised: Iterable[str], generated: Iterable[str]) -> list[str]:
    """The names of the ukernels in the executables' LLVM IR.

    `generated` is the IR before IREE's ukernels were linked in, for those that leave no name.
    """
    names = set()
    for text in optimised:
        names |= {*_LINKED.findall(text), *_LABEL.findall(text)}
        names |= {name for name in _SCOPE.findall(text) if "_to_" not in name}
    # Those are the helpers that are handed a tile function.
    names = {name for name in names if not name.endswith("_tile_func")}
    entries = {name for text in generated for name in _ENTRY.findall(text)}
    names |= {entry for entry in entries if not any(name.startswith(entry) for name in names)}
    return sorted(names, key=lambda name: (name.startswith(_WITHOUT_PRODUCTS), name))


def packing_note(names: Sequence[str]) -> str:
    only_packs = names and all(x.startswith(("iree_uk_pack", "iree_uk_unpack")) for x in names)
    return "only the packing uses a ukernel; the products are IREE's own code" if only_packs else ""


def ukernel_kind(names: Iterable[str]) -> Literal["tuned", "fallback"] | None:
    """Whether the arithmetic runs on kernels written for this CPU. None: no kernel says."""
    known = [name for name in names if name.startswith(("iree_uk_mmt4d_tile_", "ukbench_"))]
    if not known:
        return None
    return "fallback" if any(re.search("_generic|_portable", name) for name in known) else "tuned"


def tile_sizes(configurations: Iterable[str]) -> list[str]:
    """The tile sizes in IREE's dumps of its configured executables."""
    found = (each for text in configurations for each in _TILES.findall(text))
    return list(dict.fromkeys(found))


def replays_commands(binary: bytes) -> bool | None:
    """Whether the module replays recorded commands. None if it submits no command buffer."""
    submissions = _SUBMIT.findall(binary)
    return any(submissions) if submissions else None


def count_dispatches(statistics: str) -> int | None:
    """Read the number of dispatches from the compiler's scheduling statistics."""
    count = re.search(r'"dispatch-count": (\d+)', statistics)
    return int(count[1]) if count else None
