"""An op that MLIR can express in two forms has the one that a row uses in that row's config."""

from .parameters import Parameter, Values, choice
from .variants import Variant

FORM = Parameter("form", choice("form", ("fused", "decomposed")))


def without_form(config: Values) -> Values:
    return {name: value for name, value in config.items() if name != FORM.name}


def with_form(config: Values, variant: Variant) -> Values:
    """The form that the user chose, or else the one in which the variant is at its best."""
    # IREE's own code for its fused attention is some forty times slower on a CPU.
    default = "fused" if variant.role == "custom" and not variant.kernel else "decomposed"
    return {**config, FORM.name: config.get(FORM.name, default)}
