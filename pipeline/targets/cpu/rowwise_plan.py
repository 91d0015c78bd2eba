"""The kernel for a softmax, a norm or other work along rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...core.dynamic import has_dynamic_size, is_dynamic
from ...core.sizes import ceil_div
from ...ir.work.interface import Interface
from ...ir.work.rowwise import MAX, SUM, Rowwise
from ..rewriting import specialise
from .epilogues import as_macro, operand_macros, operands_of, statement_of, store_of
from .families import Family
from .plan import WORK_PER_THREAD, CpuKernelPlan, Launch

_REDUCTIONS = {SUM: "added, 0", MAX: "larger, -__builtin_inff()"}
# One value takes about as long as so many of a matmul's multiply-adds.
_VALUE_COST = 32
_BLOCKS_PER_THREAD = 4


@dataclass(frozen=True)
class RowwisePlan(CpuKernelPlan):
    work: Rowwise
    family: Family
    threads: int
    is_spaced = True

    @property
    def name(self) -> str:
        names = {step.name for step in self.work.program.steps}
        kind = "softmax" if "math.exp" in names else "norm"
        return f"ukbench_{kind}_{self.work.program.result.dtype}_{self.family.name}"

    @property
    def _work(self) -> int:
        return _VALUE_COST * self.work.program.result.size

    @property
    def _block_rows(self) -> int:
        work = self.work
        if has_dynamic_size(work):
            return 1 << 20 if is_dynamic(work.rows) else work.rows
        blocks = min(_BLOCKS_PER_THREAD * self.threads, ceil_div(self._work, WORK_PER_THREAD))
        return ceil_div(work.rows, ceil_div(blocks, work.batch))

    @property
    def workgroups(self) -> int:
        work = self.work
        return 0 if has_dynamic_size(work) else work.batch * ceil_div(work.rows, self._block_rows)

    @property
    def launch(self) -> Launch:
        return Launch(self.threads, self._work, self.workgroups)

    @property
    def interface(self) -> Interface:
        arguments = operands_of(self.work.program)
        return Interface(arguments, {"c": self.work.program.result}, [*arguments, "c"])

    def _statements(self) -> Iterator[str]:
        """A value that is the same along a row is computed once, and any other in each pass."""
        program, varying = self.work.program, set[int]()

        def needed_for(index: int) -> set[int]:
            inputs = program.steps[index].inputs
            return {index}.union(*map(needed_for, inputs)) if index in varying else set()

        def computing(index: int) -> str:
            return " ".join(statement_of(program, each) for each in sorted(needed_for(index)))

        yield "const cursor_t c = row; const size_t count = 1; (void)c, (void)count;"
        for index, step in enumerate(program.steps):
            is_read = step.name == "operand" and program.operands[int(step.number)][1].column
            if step.name in _REDUCTIONS:
                value = f"({{ {computing(step.inputs[0])} step{step.inputs[0]}; }})"
                yield f"floats_t step{index} = REDUCED({_REDUCTIONS[step.name]}, {value});"
            elif is_read or varying.intersection(step.inputs):
                varying.add(index)
            else:
                yield statement_of(program, index)
        yield f"EACH_VECTOR({computing(len(program.steps) - 1)} {store_of(program)})"

    def c_source(self, symbol: str) -> str:
        work = self.work
        macros = {
            "KERNEL_NAME": symbol,
            "INPUT_F32": "",
            "VECTOR_BYTES": self.family.vector_bytes,
            **self.launch_macros(),
            **operand_macros(work.program),
            "ROW_PROGRAM": as_macro(self._statements()),
        }
        sizes = {"CALL_BATCH": work.batch, "CALL_M": work.rows, "CALL_N": work.length}
        sizes |= {"C_STRIDE_BATCH": work.rows * work.length, "C_STRIDE_M": work.length}
        sizes |= {"C_STRIDE_N": 1, "BLOCK_M": self._block_rows, "BLOCK_N": 1}
        return specialise("rowwise.c", macros, sizes)


def plan_rowwise(work: Rowwise, family: Family, threads: int) -> RowwisePlan:
    return RowwisePlan(work, family, threads)
