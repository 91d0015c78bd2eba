"""Reads what IREE chose for each dispatch, from a module whose executables it has configured."""

from typing import Any, NamedTuple

from .modules import open_module
from .values import find_ops, line_of


class Dispatch(NamedTuple):
    dispatch: str
    line: int | None
    op: str
    tiles: str


def read_dispatches(content: bytes) -> list[Dispatch]:
    with open_module(content, "the configured module") as module:
        variants = find_ops(module, lambda op: op.name == "hal.executable.variant")
        functions = (x for each in variants for x in find_ops(each, _has_body))
        return [*map(_dispatch, functions)]


def _has_body(op: Any) -> bool:
    return op.name == "func.func" and len(op.regions[0].blocks) > 0


def _dispatch(function: Any) -> Dispatch:
    """The op that is spread over the threads leads its dispatch."""
    tiled = find_ops(function, lambda op: "lowering_config" in op.attributes)
    roots = [op for op in tiled if "distribution" in str(op.attributes["lowering_config"])]
    op = (roots or tiled or [function])[-1]
    tiles = str(op.attributes["lowering_config"]).partition("<")[2][:-1] if tiled else ""
    return Dispatch(function.attributes["sym_name"].value, line_of(op.location), op.name, tiles)
