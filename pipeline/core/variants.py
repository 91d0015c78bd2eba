"""A variant is one way to compute a case. Its role says whose code does the arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from .errors import look_up

# IREE's generated code, the compiler's own ukernels, ukernels that ukbench links in, or a library.
Role = Literal["off", "builtin", "custom", "baseline"]
KernelParameters = dict[str, int | str]


@dataclass(frozen=True)
class Variant:
    name: str
    role: Role
    # Kernel parameters by problem, to build with in place of those that `tune` stored.
    tunings: Mapping[str, KernelParameters] | None = field(default=None, hash=False)

    def __str__(self) -> str:
        return self.name


OFF = Variant("off", "off")
BUILTIN = Variant("builtin", "builtin")
CUSTOM = Variant("custom", "custom")
STANDARD_VARIANTS = {variant.name: variant for variant in (OFF, BUILTIN, CUSTOM)}
# Stands for the best ukernels that a target has.
ON = "on"


def parse_variant_name(given: object) -> str:
    """A name that `Target.resolve_variant` takes."""
    names = {name: name for name in (*STANDARD_VARIANTS, ON)}
    return look_up("variant", given, names, {"none": OFF.name, "all": BUILTIN.name})
