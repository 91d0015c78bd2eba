"""A variant is one way to compute a case. Its role says whose code does the arithmetic."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from .errors import UsageError, look_up
from .kernels import KernelSource

# IREE's generated code, the compiler's own ukernels, ukernels that ukbench links in, or a library.
Role = Literal["off", "builtin", "custom", "baseline"]
KernelParameters = dict[str, int | str]


@dataclass(frozen=True)
class Variant:
    name: str
    role: Role
    # Kernel parameters by problem, to build with in place of those that `tune` stored.
    tunings: Mapping[str, KernelParameters] | None = field(default=None, hash=False)
    # The user's C, which takes the place of our ukernels. The name stands for it in an identity.
    kernel: KernelSource | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return self.name


OFF = Variant("off", "off")
BUILTIN = Variant("builtin", "builtin")
CUSTOM = Variant("custom", "custom")
STANDARD_VARIANTS = {variant.name: variant for variant in (OFF, BUILTIN, CUSTOM)}
# Stands for the best ukernels that a target has.
ON = "on"
_ALIASES = {"none": OFF.name, "all": BUILTIN.name}
BASELINE_NAMES = r"numpy|onnxruntime|cublas|torch(-[a-z]+)*"


def parse_variant_name(given: object, kernels: Iterable[str] = ()) -> str:
    """A name that `Target.resolve_variant` takes. `kernels` are the names of users' kernels."""
    names = {name: name for name in (*STANDARD_VARIANTS, ON, *kernels)}
    return look_up("variant", given, names, _ALIASES)


def parse_kernel_name(given: object) -> str:
    """It will name a folder and a column."""
    name = str(given).strip()
    if not re.fullmatch(r"\w[\w.+-]{0,47}", name, re.ASCII):
        raise UsageError(
            f"{name!r:.100} cannot name a kernel: use up to 48 letters, digits and _ . + -, "
            "as in mine=my.c"
        )
    taken = "|".join([*STANDARD_VARIANTS, ON, *_ALIASES, BASELINE_NAMES])
    if re.fullmatch(taken, name, re.IGNORECASE):
        raise UsageError(
            f"{name} is one of ukbench's own variants; name the kernel as in mine=my.c"
        )
    return name
