"""Recognises the functions that are marked as the work of a named ukernel."""

from typing import Any

from iree.compiler import ir

from ..values import FUNCTIONS, UKERNEL_DTYPES, require_host_scope, tensor_type
from ..work.interface import LeftToCompilerError
from ..work.task import Task

_PREFIX = "ukbench."
_MARK = "ukbench.kernel"
_TYPES = (*UKERNEL_DTYPES, "f64")


def is_task(op: Any) -> bool:
    return op.name in FUNCTIONS and _MARK in op.attributes and len(op.regions[0].blocks) == 1


def describe_task(function: Any) -> Task:
    require_host_scope(function)
    attributes, mark = function.attributes, function.attributes[_MARK]
    signature = attributes["function_type"].value
    numbers = []
    for name in (name for name in attributes if name.startswith(_PREFIX) and name != _MARK):
        if not isinstance(attributes[name], ir.FloatAttr | ir.IntegerAttr):
            raise LeftToCompilerError(f"{name} is not a number")
        numbers.append((name.removeprefix(_PREFIX), attributes[name].value))
    return Task(
        mark.value if isinstance(mark, ir.StringAttr) else str(mark),
        tuple("index" if str(x) == "index" else tensor_type(x, _TYPES) for x in signature.inputs),
        tuple(tensor_type(each, _TYPES) for each in signature.results),
        tuple(numbers),
    )
