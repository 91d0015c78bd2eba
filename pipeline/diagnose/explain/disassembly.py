"""The x86 code in a module, and its loops."""

import bisect
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from elftools.elf.elffile import ELFFile
from iced_x86 import Decoder, FlowControl, Instruction, Mnemonic, Register, RegisterExt
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

# The header of a 64-bit shared library for x86.
_HEADER = re.compile(rb"\x7fELF\x02\x01\x01.{9}\x03\x00\x3e\x00", re.DOTALL)
_JUMPS = (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH)
_ASSIGNMENTS = (Mnemonic.MOV, Mnemonic.LEA, Mnemonic.XOR, Mnemonic.MOVSXD, Mnemonic.MOVZX)
_DEAD_ENDS = (
    FlowControl.UNCONDITIONAL_BRANCH,
    FlowControl.INDIRECT_BRANCH,
    FlowControl.RETURN,
    FlowControl.INTERRUPT,
    FlowControl.EXCEPTION,
)


@dataclass(frozen=True, eq=False)
class Body:
    """A loop's own instructions, without those of the loops in it."""

    function: str
    instructions: Sequence[Instruction]
    is_innermost: bool
    # The registers that point into the stack as it starts.
    stack: frozenset[int]


class Library:
    def __init__(self, elf: ELFFile) -> None:
        section = elf.get_section_by_name(".text")
        self.start, self.code = (section["sh_addr"], section.data()) if section else (0, b"")
        self._functions = [(0, ""), *sorted(_functions_of(elf))]

    def _function_at(self, address: int) -> tuple[int, str]:
        return self._functions[bisect.bisect(self._functions, address, key=lambda x: x[0]) - 1]

    def name_at(self, address: int) -> str:
        return self._function_at(address)[1]

    @cached_property
    def loops(self) -> list[Body]:
        decoded = Decoder(64, self.code, ip=self.start)
        functions = itertools.groupby(decoded, lambda each: self._function_at(each.ip))
        return [loop for (_, name), code in functions for loop in _loops_of(name, [*code])]


def libraries_in(module: bytes) -> list[Library]:
    return [Library(ELFFile(io.BytesIO(module[x.start() :]))) for x in _HEADER.finditer(module)]


def _functions_of(elf: ELFFile) -> Iterator[tuple[int, str]]:
    """Linked kernels have symbols. IREE's own functions are only in the debug information."""
    for table in elf.iter_sections("SHT_SYMTAB"):
        for symbol in table.iter_symbols():  # type: ignore[attr-defined]
            if symbol["st_info"]["type"] == "STT_FUNC":
                yield symbol["st_value"], symbol.name
    if not elf.get_section_by_name(".debug_info"):
        return
    for unit in elf.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs():
        for entry in unit.get_top_DIE().iter_children():
            start, name = map(entry.attributes.get, ("DW_AT_low_pc", "DW_AT_name"))
            if start and name and start.value:
                yield start.value, name.value.decode(errors="replace")


def _loops_of(function: str, code: Sequence[Instruction]) -> Iterator[Body]:
    """A loop is a cycle of blocks. Without the jumps to its head, the cycles left are its inner."""
    blocks, edges = _blocks_of(code)
    stacks = [*_stack_registers(blocks)]
    pending = _cycles(edges)
    for cycle in pending:
        entered = {to for source, to in edges if to in cycle and source not in cycle}
        heads = entered or {min(cycle)}
        inner = _cycles([(x, y) for x, y in edges if x in cycle and y in cycle and y not in heads])
        pending += inner
        own = [each for block in sorted(cycle.difference(*inner)) for each in blocks[block]]
        yield Body(function, own, not inner, stacks[min(cycle)])


def _stack_registers(blocks: Sequence[Sequence[Instruction]]) -> Iterator[frozenset[int]]:
    """At the start of each block, as far as the code's order shows it."""
    stack = {Register.RSP}
    for block in blocks:
        yield frozenset(stack)
        for each in (x for x in block if x.mnemonic in _ASSIGNMENTS and x.op0_register):
            source = each.memory_base if each.mnemonic == Mnemonic.LEA else each.op1_register
            target = RegisterExt.full_register(each.op0_register)
            if source in stack and each.mnemonic != Mnemonic.XOR:
                stack.add(target)
            elif target != Register.RSP:
                stack.discard(target)


def _blocks_of(
    code: Sequence[Instruction],
) -> tuple[list[list[Instruction]], list[tuple[int, int]]]:
    ends = [each for each in code if each.flow_control in (*_JUMPS, *_DEAD_ENDS)]
    starts = {code[0].ip, *(x.next_ip for x in ends), *(x.near_branch_target for x in ends)}
    blocks: list[list[Instruction]] = []
    for each in code:
        blocks += [[]] if each.ip in starts else []
        blocks[-1].append(each)
    numbers = {block[0].ip: number for number, block in enumerate(blocks)}
    edges = []
    for number, (*_, last) in enumerate(blocks):
        targets = [last.near_branch_target] * (last.flow_control in _JUMPS)
        targets += [last.next_ip] * (last.flow_control not in _DEAD_ENDS)
        edges += [(number, numbers[target]) for target in targets if target in numbers]
    return blocks, edges


def _cycles(edges: Sequence[tuple[int, int]]) -> list[set[int]]:
    if all(source < to for source, to in edges):
        return []
    ends = np.array(edges, np.int32).T
    graph = csr_array((np.ones(len(edges)), (*ends,)), shape=(ends.max() + 1,) * 2)
    _, labels = connected_components(graph, connection="strong")
    cyclic = {labels[source] for source, to in edges if labels[source] == labels[to]}
    return [{*np.flatnonzero(labels == label).tolist()} for label in sorted(cyclic)]
