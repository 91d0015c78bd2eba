"""Reads what Huawei's compiler made of a kernel from its final IR, which only it can parse."""

import math
import re
from collections import Counter
from dataclasses import dataclass

from ...results.rows import Usage

# The names of the buffers, by their address spaces.
SPACES = {"cbuf": "L1", "cc": "L0C", "ub": "UB"}
_CORES = {"AIC": "cube", "AIV": "vector"}
_SYNCHRONISATIONS = {
    "set_flag": "flags set",
    "wait_flag": "flags awaited",
    "pipe_barrier": "barriers",
    "sync_block_set": "cube-vector syncs",
    "sync_block_wait": "cube-vector syncs",
    "sync_block": "cube-vector syncs",
}
COUNTS = (*(f"{x} calls" for x in _CORES.values()), "vector functions", *_SYNCHRONISATIONS.values())

_FUNCTION = re.compile(r"^ *func\.func (private )?@(\w+)\(.*", re.MULTILINE)
_CONSTANT = re.compile(r"(%[\w-]+) = (?:arith\.constant |llvm\.mlir\.constant\()(\d+) ")
_PLACED = re.compile(
    r"hivm\.hir\.pointer_cast\(([^)]*)\).* : memref<((?:\d+x)*)[a-z]+(\d+)\b.*address_space<(\w+)>"
)


@dataclass(frozen=True)
class Evidence:
    # The library's routines, each with the kind of core that it runs on.
    routines: dict[str, str]
    cores: list[str]
    resources: dict[str, Usage]
    # In the text: one inside a loop counts once.
    counts: Counter[str]


def read_evidence(ir: str) -> Evidence:
    routines, cores = {}, set()
    counts: Counter[str] = Counter()
    for function in _FUNCTION.finditer(ir):
        core = re.search(r"func_core_type<(AIC|AIV)>", function[0])
        if function[1] and not function[0].endswith("{"):
            routines[function[2]] = _CORES[core[1]] if core else "vector"
        elif "hivm.vector_function" in function[0]:
            counts["vector functions"] += 1
        elif core:
            cores.add(_CORES[core[1]])
    counts.update(f"{routines[x]} calls" for x in re.findall(r"call @(\w+)", ir) if x in routines)
    ops = re.findall(r"hivm\.hir\.(\w+)", ir)
    counts.update(_SYNCHRONISATIONS[op] for op in ops if op in _SYNCHRONISATIONS)
    return Evidence(routines, sorted(cores), _resources(ir), counts)


def _resources(ir: str) -> dict[str, Usage]:
    """A buffer is used up to the end of the last thing that is placed in it."""
    ends = dict.fromkeys(SPACES.values(), 0)
    # Each function names its constants anew.
    for body in re.split(r"^ *func\.func ", ir, flags=re.MULTILINE):
        constants = dict(_CONSTANT.findall(body))
        for addresses, shape, bits, space in _PLACED.findall(body):
            size = math.prod(map(int, filter(None, shape.split("x")))) * int(bits) // 8
            starts = [int(constants[x]) for x in addresses.split(", ") if x in constants]
            if space in SPACES and starts:
                ends[SPACES[space]] = max(ends[SPACES[space]], max(starts) + size)
    bits = dict(re.findall(r'dl_entry<"(\w+)_SIZE", (\d+)', ir))
    return {name: Usage(used=end, capacity=int(bits[name]) // 8) for name, end in ends.items()}
