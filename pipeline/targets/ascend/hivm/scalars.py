"""Ops on scalars. An integer is a Python int, kept signed within its width, and i1 is 0 or 1."""

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .arithmetic import BINARY, UNARY
from .errors import FaultError, UnmodelledError
from .memory import Memref, dtype_of
from .parsing import Op
from .registry import Action, handles, require_mode

# In the order of MLIR's predicates. The last four are unsigned.
_PREDICATES = ("eq", "ne", *("lt", "le", "gt", "ge") * 2)
_AFFINE_WORDS = {"floordiv": "//", "mod": "%", "ceildiv": "* -1 //"}


def _quotient(a: int, b: int) -> int:
    if not b:
        raise FaultError("it divides by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "div": _quotient,
    "rem": lambda a, b: a - b * _quotient(a, b),
    "min": min,
    "max": max,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def _bits(name: str) -> int:
    return 64 if name == "index" else int(name[1:])


def _wrapper(name: str) -> Callable[[int], int]:
    half = 1 << _bits(name) - 1
    return (lambda x: x & 1) if half == 1 else lambda x: (x + half) % (2 * half) - half


@handles(r"arith\.constant|llvm\.mlir\.constant")
def _constant(op: Op) -> Action:
    text, dtype = op.attribute("value", r"([^ }]+)"), dtype_of(op.result_type)
    value: Any
    if dtype.kind in "ib":
        value = int({"true": "1", "false": "0"}.get(text, text))
    elif text.startswith("0x"):
        value = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)[()]
    else:
        value = dtype.type(float(text))
    return lambda _: value


@handles(r"llvm\.mlir\.undef|hivm\.hir\.set_(?:mask_norm|ffts_base_addr|ctrl)")
def _nothing(_op: Op) -> Action:
    return lambda *_: None


@handles(r"arith\.(add|sub|mul|and|or|xor|shl|div|rem|min|max|shr)(?:i|si)")
@handles(r"llvm\.(?:intr\.)?s?(add|sub|mul|and|or|xor|shl|div|rem|min|max)")
def _on_integers(op: Op, name: str) -> Action:
    function, wrap = _ON_INTEGERS[name], _wrapper(op.result_type)
    return lambda _, a, b: wrap(function(a, b))


@handles(r"arith\.(div|rem)ui")
@handles(r"llvm\.u(div|rem)")
def _on_unsigned(op: Op, name: str) -> Action:
    function, wrap, size = _ON_INTEGERS[name], _wrapper(op.result_type), 1 << _bits(op.result_type)
    return lambda _, a, b: wrap(function(a % size, b % size))


@handles(r"arith\.cmpi|llvm\.icmp")
def _compare(op: Op) -> Action:
    number = int(op.attribute("predicate"))
    function, size = getattr(operator, _PREDICATES[number]), 1 << 64
    if number < 6:
        return lambda _, a, b: int(function(a, b))
    return lambda _, a, b: int(function(a % size, b % size))


@handles(r"(?:arith|llvm)\.select")
def _select(_op: Op) -> Action:
    return lambda _, holds, a, b: a if holds else b


@handles(r"arith\.(?:index_cast|trunci|extsi)|llvm\.(?:trunc|sext)")
def _resize(op: Op) -> Action:
    wrap, sign = _wrapper(op.result_type), -1 if op.operand_types == "i1" else 1
    return lambda _, x: wrap(sign * x)


@handles(r"arith\.extui|llvm\.zext")
def _zero_extend(op: Op) -> Action:
    size = 1 << _bits(op.operand_types)
    return lambda _, x: x % size


@handles(r"(?:arith|llvm)\.sitofp|arith\.(?:extf|truncf)")
def _to_float(op: Op) -> Action:
    convert = dtype_of(op.result_type).type
    return lambda _, x: convert(x)


@handles(r"arith\.(add|sub|mul|div)f")
@handles(r"math\.(sqrt|exp)")
def _on_floats(_op: Op, name: str) -> Action:
    function: Callable[..., Any] = BINARY.get(name) or UNARY[name]
    return lambda _, *operands: function(*operands)


@handles(r"builtin\.unrealized_conversion_cast|memref\.cast")
def _same(_op: Op) -> Action:
    return lambda _, x: x


@handles(r"affine\.(apply|min|max)")
def _affine(op: Op, name: str) -> Action:
    variables, _, results = op.attribute("map", r"affine_map<(.*?\))>").partition(" -> ")
    # Only numbers, the map's variables and operators are let through to Python.
    require_mode(op, re.fullmatch(r"(?:[sd]?\d+|floordiv|ceildiv|mod|\* |[-+(), ])*", results))
    if re.search(r"ceildiv (?!\d)", results):
        raise UnmodelledError("a ceildiv by a variable")
    results = re.sub(r"(ceildiv \d+)", r"\1 * -1", results)
    results = re.sub("[a-z]{3,}", lambda word: _AFFINE_WORDS[word[0]], results)
    names = ", ".join(["_", *re.findall(r"[sd]\d+", variables)])
    choose = {"choose": max if name == "max" else min, "__builtins__": {}}
    action: Action = eval(f"lambda {names}: choose([{results[1:-1]}])", choose)
    return action


@handles(r"llvm\.extractvalue")
def _field(op: Op) -> Action:
    position = op.integers("position")[0]

    def field(_: object, struct: Any) -> Any:
        """A memref's descriptor has two pointers, and then its offset."""
        if isinstance(struct, Memref):
            require_mode(op, position < 3)
            return struct.offset if position == 2 else (struct, struct.base)
        return struct[position]

    return field


@handles(r"llvm\.getelementptr")
def _advance(op: Op) -> Action:
    """A pointer is an address, and the memref that it came from."""
    size, (fixed,) = dtype_of(op.attribute("elem_type")).itemsize, op.integers("rawConstantIndices")
    return lambda _, pointer, count=fixed: (pointer[0], pointer[1] + count * size)
