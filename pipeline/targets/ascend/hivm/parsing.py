"""Reads MLIR's generic form, in which each op is one line. IREE's MLIR is too new to read it."""

import re
from dataclasses import dataclass, field

from .errors import UnmodelledError

PRINT_FLAGS = ("--mlir-print-op-generic", "--mlir-print-local-scope", "--mlir-print-debuginfo")

_VALUE = re.compile(r"%\w+(?:#\d+)?")
_OP = re.compile(r'(?:(%\w+)(?::(\d+))? = )?"([\w.]+)"\(([^)]*)\)(?:\[([^]]*)\])?(.*)')
_LINE = re.compile(r'loc\("[^"]*":(\d+):\d+\)$')


@dataclass
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    ops: list["Op"] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    results: list[str]
    operands: list[str]
    successors: list[str]
    # Its attributes, its types and its place.
    text: str
    regions: list[list[Block]] = field(default_factory=list)

    def find(self, pattern: str) -> str | None:
        found = re.search(pattern, self.text)
        return found[1] if found else None

    def attribute(self, name: str, pattern: str = r"(-?\w+)") -> str:
        if (found := self.find(rf"\b{name} = {pattern}")) is None:
            raise UnmodelledError(f"{self.name} with no {name}")
        return found

    def integers(self, name: str) -> list[int]:
        return [*map(int, re.findall(r"-?\d+", self.attribute(name, r"array<i\d+(.*?)>")))]

    @property
    def operand_types(self) -> str:
        return self.text.rpartition(" : (")[2].partition(") -> ")[0]

    @property
    def result_type(self) -> str:
        return self.text.rpartition(") -> ")[2].rpartition(" loc(")[0]

    @property
    def callee(self) -> str:
        return self.attribute("callee", r"@(\w+)")

    def __str__(self) -> str:
        """With its line in the IR as the compiler wrote it."""
        name = self.callee if self.name == "func.call" else self.name.rpartition(".")[2]
        line = _LINE.search(self.text)
        return f"{name} (line {line[1]})" if line else name


def parse_functions(text: str) -> dict[str, Op]:
    """Those that have a body, by name."""
    top = Op("", [], [], [], "", [[]])
    open_ops = [top]
    for line in filter(None, map(str.strip, text.splitlines())):
        owner = open_ops[-1]
        if line.startswith("^"):
            owner.regions[-1].append(Block(re.split("[(:]", line)[0], _VALUE.findall(line)))
        elif line == "}, {":
            owner.regions.append([])
        elif line.startswith("})"):
            open_ops.pop().text += line[2:]
        elif parts := _OP.fullmatch(line):
            name, count = parts[1], int(parts[2] or 0)
            results = [f"{name}#{i}" for i in range(count)] or [name] * bool(name)
            successors = parts[5].split(", ") if parts[5] else []
            op = Op(parts[3], results, _VALUE.findall(parts[4]), successors, parts[6])
            if not owner.regions[-1]:
                owner.regions[-1].append(Block())
            owner.regions[-1][-1].ops.append(op)
            if line.endswith("({"):
                op.regions.append([])
                open_ops.append(op)
        else:
            raise UnmodelledError(f"the line {line:.60}")
    ops = top.regions[0][0].ops[0].regions[0][0].ops
    functions = (op for op in ops if op.name == "func.func" and op.regions[0])
    return {op.attribute("sym_name", r'"(\w+)"'): op for op in functions}
