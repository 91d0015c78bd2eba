"""The steps that an epilogue may have, each as an expression of ukernels/cpu/epilogue.h."""

import math
import struct
from collections.abc import Sequence

from .contraction import Step
from .interface import LeftToCompilerError

_FLOATS = ("f32", "bf16", "f16")
_INTEGER_BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32}
# Those that it can read from a tensor, or write to one.
STORED_TYPES = (*_FLOATS, "i1", "i8", "i16", "i32")
_FLOAT_OPS = {
    "arith.addf": "{0} + {1}",
    "arith.subf": "{0} - {1}",
    "arith.mulf": "{0} * {1}",
    "arith.divf": "{0} / {1}",
    "arith.negf": "-{0}",
    "arith.maximumf": "larger({0}, {1})",
    "arith.minimumf": "-larger(-{0}, -{1})",
    "arith.maxnumf": "larger_number({0}, {1})",
    "arith.minnumf": "-larger_number(-{0}, -{1})",
    "arith.extf": "{0}",
    "arith.truncf": "{0}",
    "arith.sitofp": "__builtin_convertvector({0}, floats_t)",
    "arith.select": "select({0}, {1}, {2})",
    "math.absf": "__builtin_elementwise_abs({0})",
    "math.sqrt": "__builtin_elementwise_sqrt({0})",
    "math.rsqrt": "1 / __builtin_elementwise_sqrt({0})",
    "math.exp": "whole_exponential({0})",
    "math.tanh": "hyperbolic_tangent({0})",
    "math.erf": "error_function({0})",
    "math.roundeven": "round_to_even({0})",
}
_INTEGER_OPS = {
    "arith.addi": "(bits_t){0} + (bits_t){1}",
    "arith.subi": "(bits_t){0} - (bits_t){1}",
    "arith.muli": "(bits_t){0} * (bits_t){1}",
    "arith.shrsi": "{0} >> ({1} & 31)",
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.maxsi": "__builtin_elementwise_max({0}, {1})",
    "arith.minsi": "__builtin_elementwise_min({0}, {1})",
    "arith.extsi": "{0}",
    "arith.trunci": "{0}",
    "arith.fptosi": "__builtin_convertvector({0}, ints_t)",
    "arith.fptoui": "__builtin_convertvector({0}, bits_t)",
    "arith.xori": "{0} ^ {1}",
    "arith.select": "select_bits({0}, (bits_t){1}, (bits_t){2})",
}
# By the number of the predicate. The unordered ones are the negations of ordered ones.
_COMPARISONS = {
    "arith.cmpf": {
        **{1 + i: f"{{0}} {x} {{1}}" for i, x in enumerate(("==", ">", ">=", "<", "<="))},
        **{9 + i: f"~({{0}} {x} {{1}})" for i, x in enumerate(("<=", "<", ">=", ">", "=="))},
    },
    "arith.cmpi": {i: f"{{0}} {x} {{1}}" for i, x in enumerate(("==", "!=", "<", "<=", ">", ">="))},
}
_LEAVES = ("sums", "constant", "operand")


def _template(step: Step) -> str | None:
    if step.name in _COMPARISONS:
        return _COMPARISONS[step.name].get(int(step.number))
    return (_FLOAT_OPS if step.dtype in _FLOATS else _INTEGER_OPS).get(step.name)


def require_known(step: Step, earlier: Sequence[Step]) -> None:
    is_typed = step.dtype in _FLOATS or step.dtype in _INTEGER_BITS
    # Through f32, a long integer would be rounded twice.
    rounds_twice = step.name == "arith.sitofp" and step.dtype != "f32"
    rounds_twice = rounds_twice and earlier[step.inputs[0]].dtype == "i32"
    # -0 and +0 would count as one constant.
    is_minus_zero = step.number == 0 and math.copysign(1, step.number) < 0
    if (
        not is_typed
        or rounds_twice
        or is_minus_zero
        or not (step.name in _LEAVES or _template(step))
    ):
        raise LeftToCompilerError(f"no epilogue has {step.name} on {step.dtype}")


def c_type(step: Step) -> str:
    return "floats_t" if step.dtype in _FLOATS else "ints_t"


def c_expression(step: Step, names: Sequence[str]) -> str:
    """Of a constant or of an op. `names` are those of the earlier steps' results."""
    if step.name == "constant" and step.dtype in _FLOATS:
        (bits,) = struct.unpack("I", struct.pack("f", step.number))
        return f"(floats_t)((bits_t){{0}} + {bits:#x}u)"
    if step.name == "constant":
        text = f"(bits_t){{0}} + {int(step.number) % 2**32}u"
    else:
        text = (_template(step) or "").format(*(names[index] for index in step.inputs))
    if step.dtype in _FLOATS:
        return f"round_to_{step.dtype}({text})"
    return f"wrapped((bits_t)({text}), {_INTEGER_BITS[step.dtype]})"
