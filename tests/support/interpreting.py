"""Runs the interpreter in this process, on functions that are written in a line or two."""

import numpy as np

from ukbench.verify.checking import compare
from ukbench.verify.interpreter.calls import Call
from ukbench.verify.interpreter.evaluation import evaluate
from ukbench.verify.interpreter.reading import read_program
from ukbench.workloads.base import Expected

_NAMES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "bool": "i1",
    "complex64": "complex<f32>",
}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def type_of(array):
    element = _NAMES.get(array.dtype.name) or f"i{8 * array.itemsize}"
    return f"tensor<{'x'.join([*map(str, array.shape), element])}>"


def function(body, inputs, results):
    """The arguments are %a, %b and so on, of the types !a, !b. The results are %r, %s, likewise."""
    ins, outs = (dict(zip(*pair, strict=False)) for pair in (("abcde", inputs), ("rstu", results)))
    aliases = "".join(f"!{name} = {type_of(x)}\n" for name, x in (ins | outs).items())
    types = ", ".join(f"!{name}" for name in outs)
    return (
        f"{aliases}func.func @main({', '.join(f'%{x}: !{x}' for x in ins)}) -> ({types}) {{\n"
        f"{body}\nreturn {', '.join(f'%{name}' for name in outs)} : {types}\n}}\n"
    )


def mapped(body, count=1, elements="f32", result="f32", rank=1):
    """A generic on %a, %b and so on, whose elements are %x, %y and %z. It yields %v."""
    loops = ", ".join("ijk"[:rank])
    maps = ", ".join([f"affine_map<({loops}) -> ({loops})>"] * (count + 1))
    kinds, names = ", ".join(['"parallel"'] * rank), "abc"[:count]
    return (
        f"%room = tensor.empty() : !r\n%r = linalg.generic {{indexing_maps = [{maps}], "
        f"iterator_types = [{kinds}]}} ins({', '.join(f'%{x}' for x in names)} : "
        f"{', '.join(f'!{x}' for x in names)}) outs(%room : !r) {{\n"
        f"^bb0({''.join(f'%{x}: {elements}, ' for x in 'xyz'[:count])}%out: {result}):\n"
        f"{body}\nlinalg.yield %v : {result}\n}} -> !r"
    )


def outcome_of(text, *inputs):
    return evaluate(read_program(text.encode(), "test.mlir"), Call("main", inputs))


def mismatch(output, result):
    return compare(np.asarray(output), Expected(result.values, result.bound)).mismatch
