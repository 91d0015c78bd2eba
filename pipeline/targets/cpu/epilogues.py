"""What a contraction's epilogue adds to a kernel's name, its interface and its source."""

from ...core.tensors import TensorType
from ...ir.work.contraction import Contraction, Epilogue, Step
from ...ir.work.epilogues import c_expression, c_type

_ADDS = ("arith.addf", "arith.addi")
_PLAIN = ("sums", "constant", "operand", *_ADDS, "arith.shrsi", "arith.truncf", "arith.trunci")
_LONG = ("math.exp", "math.tanh", "math.erf")
_MAX_INLINED_STEPS = 16


def epilogue_of(work: Contraction) -> Epilogue:
    return work.epilogue or Epilogue(work.c, (Step("sums", work.c.dtype),))


def epilogue_name(work: Contraction) -> str:
    last = epilogue_of(work)
    names = [step.name for step in last.steps]
    kind = "_fused" if {*names} - {*_PLAIN} else "_bias" * bool(last.operands)
    return kind + f"_to_{last.result.dtype}" * (last.result.dtype != work.c.dtype)


def epilogue_operands(work: Contraction) -> dict[str, TensorType]:
    return {f"operand{i}": tensor for i, (tensor, _) in enumerate(epilogue_of(work).operands)}


def epilogue_macros(work: Contraction) -> dict[str, object]:
    last, sizes = epilogue_of(work), [x.element.nbytes(1) for x in epilogue_operands(work).values()]
    names, lines = [f"step{index}" for index in range(len(last.steps))], []
    for name, step in zip(names, last.steps, strict=True):
        if step.name == "sums":
            value = f"({c_type(step)})sums"
        elif step.name == "operand":
            stride = last.operands[index := int(step.number)][1].column
            value = f"read_{step.dtype}(c.operands[{index}], {stride}, count)"
        else:
            value = c_expression(step, names)
        lines.append(f"{c_type(step)} {name} = {value};")
    lines.append(f"write_{last.result.dtype}(c.result, C_STRIDE_N, {names[-1]}, count);")
    strides = ([size * x for x in own] for size, (_, own) in zip(sizes, last.operands, strict=True))
    is_long = len(names) > _MAX_INLINED_STEPS or any(step.name in _LONG for step in last.steps)
    return {
        f"OUTPUT_{last.result.dtype.upper()}": "",
        "HAS_EPILOGUE": int(bool(work.epilogue)),
        "IS_LONG_EPILOGUE": int(is_long),
        "EPILOGUE": " \\\n  ".join(["", *lines]),
        "OPERANDS": len(sizes),
        "OPERAND_STRIDES": "".join(f"{{{', '.join(map(str, own))}}}, " for own in strides),
        "OPERAND_PARAMETERS": "".join(
            f"const uint8_t *{x}, size_t {x}_offset, " for x in epilogue_operands(work)
        ),
        "OPERAND_POINTERS": ", ".join(
            f"operand{i} + operand{i}_offset * {size}" for i, size in enumerate(sizes)
        ),
    }
