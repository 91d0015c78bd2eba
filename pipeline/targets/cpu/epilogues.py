"""What an epilogue adds to a kernel's name, its interface and its source."""

from collections.abc import Iterable
from typing import Protocol

from ...core.tensors import TensorType
from ...ir.work.contraction import Epilogue, Step
from ...ir.work.epilogues import c_expression, c_type
from ..rewriting import c_size

_ADDS = ("arith.addf", "arith.addi")
_PLAIN = ("sums", "constant", "operand", *_ADDS, "arith.shrsi", "arith.truncf", "arith.trunci")
_LONG = ("math.exp", "math.tanh", "math.erf")
_MAX_INLINED_STEPS = 16


class Summed(Protocol):
    @property
    def c(self) -> TensorType: ...

    @property
    def epilogue(self) -> Epilogue | None: ...


def epilogue_of(work: Summed) -> Epilogue:
    return work.epilogue or Epilogue(work.c, (Step("sums", work.c.dtype),))


def epilogue_name(work: Summed) -> str:
    last = epilogue_of(work)
    names = [step.name for step in last.steps]
    kind = "_fused" if {*names} - {*_PLAIN} else "_bias" * bool(last.operands)
    return kind + f"_to_{last.result.dtype}" * (last.result.dtype != work.c.dtype)


def operands_of(program: Epilogue) -> dict[str, TensorType]:
    return {f"operand{i}": tensor for i, (tensor, _) in enumerate(program.operands)}


def epilogue_operands(work: Summed) -> dict[str, TensorType]:
    return operands_of(epilogue_of(work))


def statement_of(program: Epilogue, index: int) -> str:
    """Defines step0 and so on, at the cursor `c`."""
    step = program.steps[index]
    if step.name == "sums":
        value = f"({c_type(step)})sums"
    elif step.name == "operand":
        stride = c_size(program.operands[number := int(step.number)][1].column)
        value = f"read_{step.dtype}(c.operands[{number}], {stride}, count)"
    else:
        value = c_expression(step, [f"step{each}" for each in range(index)])
    return f"{c_type(step)} step{index} = {value};"


def store_of(program: Epilogue) -> str:
    last = len(program.steps) - 1
    return f"write_{program.result.dtype}(c.result, C_STRIDE_N, step{last}, count);"


def as_macro(lines: Iterable[str]) -> str:
    return " \\\n  ".join(["", *lines])


def operand_macros(program: Epilogue) -> dict[str, object]:
    """Those of cursor.h."""
    names, sizes = operands_of(program), [x.element.nbytes(1) for x, _ in program.operands]
    pairs = zip(sizes, program.operands, strict=True)
    strides = (", ".join(c_size(size * x) for x in own) for size, (_, own) in pairs)
    return {
        f"OUTPUT_{program.result.dtype.upper()}": "",
        "OPERANDS": len(sizes),
        "OPERAND_STRIDES": "".join(f"{{{own}}}, " for own in strides),
        "OPERAND_PARAMETERS": "".join(f"const uint8_t *{x}, size_t {x}_offset, " for x in names),
        "OPERAND_POINTERS": ", ".join(
            f"{x} + {x}_offset * {size}" for x, size in zip(names, sizes, strict=True)
        ),
    }


def epilogue_macros(work: Summed) -> dict[str, object]:
    last = epilogue_of(work)
    lines = [*(statement_of(last, index) for index in range(len(last.steps))), store_of(last)]
    is_long = len(last.steps) > _MAX_INLINED_STEPS or any(x.name in _LONG for x in last.steps)
    return {
        **operand_macros(last),
        "HAS_EPILOGUE": int(bool(work.epilogue)),
        "IS_LONG_EPILOGUE": int(is_long),
        "EPILOGUE": as_macro(lines),
    }
