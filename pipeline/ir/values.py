"""Finds MLIR ops, and reads the types and the producers of their values."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from ..core.dynamic import SYMBOLS
from ..core.tensors import TensorType
from .work.interface import LeftToCompilerError

FUNCTIONS = ("func.func", "util.func")
CALLS = ("func.call", "util.call")
_HOST_SCOPES = ("builtin.module", *FUNCTIONS, "scf.for", "scf.if", "scf.while")
# The element types that the matmul ukernels read and write.
UKERNEL_DTYPES = ("f32", "bf16", "f16", "i8", "i32")


def find_ops(module: Any, is_wanted: Callable[[Any], bool]) -> list[Any]:
    found = []

    def visit(op: Any) -> Any:
        if is_wanted(op):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def called_from(function: Any, functions: Mapping[str, Any]) -> list[Any]:
    """The function, and those of `functions` that a call of it may reach."""
    reached = [function]
    for each in reached:
        for call in find_ops(each, lambda op: op.name in CALLS):
            callee = functions.get(call.attributes["callee"].value)
            reached += [callee] if callee is not None and callee not in reached else []
    return reached


def storage_marks(function: Any) -> dict[int, int]:
    """Maps each argument that is marked as a result's storage to that result."""
    marks = enumerate(function.attributes.get("arg_attrs", ()))
    return {index: x["iree.abi.output"].value for index, x in marks if "iree.abi.output" in x}


def add_barrier(value: Any, place: Any = None) -> Any:
    """The same value, through an op that IREE neither drops nor sees through."""
    return ir.Operation.create("util.optimization_barrier", [value.type], [value], ip=place).result


def require_host_scope(op: Any) -> None:
    scope = op.parent
    while scope is not None:
        if scope.name not in _HOST_SCOPES:
            raise LeftToCompilerError(f"it is inside {scope.name}")
        scope = scope.parent


def require_plain(value_type: Any) -> None:
    if not isinstance(value_type, ir.RankedTensorType) or value_type.encoding is not None:
        raise LeftToCompilerError(f"{value_type} is not a plain tensor")
    if 0 in value_type.shape:
        raise LeftToCompilerError("it has an empty operand")


def tensor_type(
    value_type: Any, dtypes: Collection[str] = UKERNEL_DTYPES, shape: Iterable[int] | None = None
) -> TensorType:
    """A type with dynamic sizes needs the `shape` that has their symbols."""
    require_plain(value_type)
    if shape is None and not value_type.has_static_shape:
        raise LeftToCompilerError("it has dynamic sizes")
    if str(value_type.element_type) not in dtypes:
        raise LeftToCompilerError(f"there is no ukernel for {value_type.element_type}")
    return TensorType(
        tuple(value_type.shape if shape is None else shape), str(value_type.element_type)
    )


def loop_sizes(operands: Iterable[tuple[Any, Sequence[int]]]) -> dict[int, int]:
    """Given the loop of each dimension of each value. A size that none states gets a symbol."""
    sizes: dict[int, int] = {}
    for value, loops in operands:
        require_plain(value.type)
        for loop, side in zip(loops, value.type.shape, strict=True):
            sizes[loop] = max(sizes.get(loop, -1), side)
    dynamic = sorted(loop for loop, size in sizes.items() if size < 0)
    if len(dynamic) > len(SYMBOLS):
        raise LeftToCompilerError(f"it has more than {len(SYMBOLS)} dynamic sizes")
    return sizes | dict(zip(dynamic, SYMBOLS, strict=False))


def loops_of(indexing_map: Any) -> list[int]:
    if not indexing_map.is_projected_permutation:
        raise LeftToCompilerError("an index is not a plain loop variable")
    return [ir.AffineDimExpr(index).position for index in indexing_map.results]


def producer(value: Any, *names: str) -> Any:
    is_match = isinstance(value, ir.OpResult) and value.owner.operation.name in names
    return value.owner.operation if is_match else None


def attribute_of(op: Any, name: str) -> Any:
    """None if it is missing, or is a tensor of complex numbers, which the bindings refuse."""
    try:
        return op.attributes.get(name) if op else None
    except TypeError:
        return None


def complex_literal(op: Any, name: str) -> tuple[str, Any]:
    """What such a tensor has between the brackets of `dense<>`, and its type."""
    literal, _, rest = printed_alone(op).partition(f"{name} = dense<")[2].partition("> : ")
    return literal, ir.Type.parse(rest[: rest.index(">>") + 2])


def printed_alone(op: Any) -> str:
    """Only an op that has no parent is printed with its resources."""
    copy = op.clone(ip=False)
    text = str(copy.operation.get_asm(print_generic_op_form=True))
    copy.erase()
    return text


def constant(value: Any) -> float | None:
    """The value of a constant scalar or of a splat tensor, and None for anything else."""
    if fill := producer(value, "linalg.fill"):
        value = fill.operands[0]
    number = attribute_of(producer(value, "arith.constant"), "value")
    if isinstance(number, ir.DenseElementsAttr) and number.is_splat:
        number = number.get_splat_value()
    return number.value if isinstance(number, ir.FloatAttr | ir.IntegerAttr | ir.BoolAttr) else None


def yielded(block: Any) -> Any:
    return list(block.operations)[-1].operands[0]


def line_of(location: Any) -> int | None:
    location = ir.Location.from_attr(location.attr)
    if isinstance(location, ir.FileLineColLoc):
        return int(location.start_line)
    if isinstance(location, ir.CallSiteLoc):
        return line_of(location.callee)
    if isinstance(location, ir.NameLoc):
        return line_of(location.child_loc)
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(line_of, location.locations)), None)
    return None
