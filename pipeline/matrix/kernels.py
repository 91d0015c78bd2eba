"""Users' kernels as variants: from --kernel, and from the `kernels` of a matrix."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from ..core.errors import UsageError
from ..core.kernels import KernelFile, KernelSource
from ..core.variants import Variant, parse_kernel_name

MAX_KERNELS = 100

# Texts like `NAME=FILE.c -DFLAG`, or the part after the = by name.
Kernels: TypeAlias = str | Sequence[str] | Mapping[str, str | Path | KernelSource]
NamedKernels: TypeAlias = Mapping[str, KernelFile | KernelSource]


def parse_kernels(given: object, root: Path = Path()) -> dict[str, KernelFile | KernelSource]:
    """No file is read yet, so a matrix loads whichever of its kernels are there."""
    if isinstance(given, Mapping):
        pairs = [*given.items()]
    else:
        pairs = [_named(str(x)) for x in (given if isinstance(given, list | tuple) else [given])]
    if len(pairs) > MAX_KERNELS:
        raise UsageError(f"there are {len(pairs)} kernels; the limit is {MAX_KERNELS}")
    kernels: dict[str, KernelFile | KernelSource] = {}
    for name, file in pairs:
        if (name := parse_kernel_name(name)).lower() in map(str.lower, kernels):
            raise UsageError(f"two kernels are called {name}")
        is_read = isinstance(file, KernelSource)
        kernels[name] = file if is_read else KernelFile.parse(str(file), root)
    return kernels


def _named(text: str) -> tuple[str, str]:
    """A kernel without a name takes that of its file."""
    name, has_name, file = text.partition("=")
    if has_name and not re.search(r"\.c\s+-", name):
        return name, file
    return KernelFile.parse(text).path.stem, text


def kernel_variants(kernels: NamedKernels) -> list[Variant]:
    return [
        Variant(name, "custom", kernel=x.read() if isinstance(x, KernelFile) else x)
        for name, x in kernels.items()
    ]
