"""Tells from /proc/cpuinfo whether the CPU has a feature of LLVM's, for want of a compiler."""

import re
from collections.abc import Iterable

# Where the names differ in more than their punctuation.
_LINUX_NAMES = {
    "sse3": "pni",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "dotprod": "asimddp",
    "fullfp16": "asimdhp",
    "fp16fml": "asimdfhm",
    "lse": "atomics",
    "lse2": "uscat",
    "sve2-aes": "sveaes",
    "sve2-bitperm": "svebitperm",
    "sve2-sha3": "svesha3",
    "sve2-sm4": "svesm4",
}


def listed_features(llvm_features: Iterable[str], linux_flags: Iterable[str]) -> frozenset[str]:
    """One that Linux has no name for counts as missing."""
    listed = {*map(_bare, linux_flags)}
    return frozenset(x for x in llvm_features if _bare(_LINUX_NAMES.get(x, x)) in listed)


def linux_names(llvm_features: Iterable[str], linux_flags: Iterable[str]) -> list[str]:
    """Those of the flags that stand for one of the features."""
    wanted = {_bare(_LINUX_NAMES.get(x, x)) for x in llvm_features}
    return sorted(flag for flag in linux_flags if _bare(flag) in wanted)


def _bare(name: str) -> str:
    return re.sub(r"[-_.]", "", name)
