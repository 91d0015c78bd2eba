"""The binary elementwise ops. Each is one line here."""

from typing import NamedTuple

from ...core.dtypes import BOOL

FLOATS = ("f32", "bf16", "f16", "f64")
INTEGERS = ("i32", "i8", "i16", "i64")


class Operator(NamedTuple):
    name: str
    family: str
    # The function's name in both NumPy and PyTorch.
    function: str
    # The arith op for floats and for integers, with its predicate if it has one.
    on_floats: str | None
    on_integers: str | None
    aliases: tuple[str, ...] = ()

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The element types that the op takes. The first is the default."""
        if self.family == "logical":
            return (BOOL, *FLOATS, *INTEGERS)
        truths = (BOOL,) if self.family == "bitwise" else ()
        return FLOATS * bool(self.on_floats) + INTEGERS * bool(self.on_integers) + truths

    @property
    def all_names(self) -> tuple[str, ...]:
        """The op's aliases, including its class names in TileOPs, such as MaximumFwdOp."""
        classes = (f"{self.name.title().replace('_', '')}{end}" for end in ("FwdOp", "Op"))
        compared = [f"cmp_{self.name}"] * (self.family == "comparison")
        return (*dict.fromkeys([*self.aliases, self.function, *compared, *classes]),)


OPERATORS = (
    Operator("add", "arithmetic", "add", "addf", "addi"),
    Operator("sub", "arithmetic", "subtract", "subf", "subi"),
    Operator("mul", "arithmetic", "multiply", "mulf", "muli"),
    Operator("div", "arithmetic", "divide", "divf", None, ("true_divide",)),
    Operator("maximum", "arithmetic", "maximum", "maximumf", "maxsi", ("max",)),
    Operator("minimum", "arithmetic", "minimum", "minimumf", "minsi", ("min",)),
    Operator("eq", "comparison", "equal", "cmpf oeq,", "cmpi eq,"),
    Operator("ne", "comparison", "not_equal", "cmpf une,", "cmpi ne,"),
    Operator("gt", "comparison", "greater", "cmpf ogt,", "cmpi sgt,"),
    Operator("lt", "comparison", "less", "cmpf olt,", "cmpi slt,"),
    Operator("ge", "comparison", "greater_equal", "cmpf oge,", "cmpi sge,"),
    Operator("le", "comparison", "less_equal", "cmpf ole,", "cmpi sle,"),
    Operator("logical_and", "logical", "logical_and", "andi", "andi"),
    Operator("logical_or", "logical", "logical_or", "ori", "ori"),
    Operator("logical_xor", "logical", "logical_xor", "xori", "xori"),
    Operator("bitwise_and", "bitwise", "bitwise_and", None, "andi"),
    Operator("bitwise_or", "bitwise", "bitwise_or", None, "ori"),
    Operator("bitwise_xor", "bitwise", "bitwise_xor", None, "xori"),
)
