"""Measures the interpreter's CPU time against NumPy's for the same contractions, and its memory.

    .venv/bin/python benchmarks/reference_speed.py [-k WORD]

Both use one BLAS thread, and NumPy multiplies in f32. The goal is 10 times NumPy's time, plus a
second. BERT has the base model's sizes and seeded weights, and needs ukbench[torch]. Exits 1 if a
program misses the goal.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ukbench.core.tensors import Signature, TensorType
from ukbench.importing.exported import WEIGHTS_FILE
from ukbench.importing.reference import call_of
from ukbench.verify.datasets import map_tensor
from ukbench.verify.domains import Domain, generated
from ukbench.verify.interpreter.calls import Call

LAYERS, TOKENS, WIDTH, HEADS, VOCABULARY = 12, 128, 768, 12, 30522
# How many products there are of each batch, M, N and K.
Products = Sequence[tuple[int, int, int, int, int]]
_BERT_PRODUCTS = (
    (4 * LAYERS, 1, TOKENS, WIDTH, WIDTH),
    (LAYERS, 1, TOKENS, 4 * WIDTH, WIDTH),
    (LAYERS, 1, TOKENS, WIDTH, 4 * WIDTH),
    (2 * LAYERS, HEADS, TOKENS, TOKENS, WIDTH // HEADS),
)


class Prepared(NamedTuple):
    text: bytes
    call: Call
    # Of the weights and inputs, in f32.
    elements: int


def build() -> tuple[Any, tuple[Any, ...]]:
    import torch

    torch.manual_seed(0)
    layers = [
        torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0, "gelu", batch_first=True)
        for _ in range(LAYERS)
    ]
    start = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.LayerNorm(WIDTH)
    return torch.nn.Sequential(*start, *layers).eval(), (torch.randint(VOCABULARY, (1, TOKENS)),)


def _bert(folder: Path) -> Prepared:
    from ukbench.importing.exporting import export_model
    from ukbench.ir.weights import bind_weights

    exported = export_model(Path(__file__), "build", ["decomposed"], folder)
    signature = Signature(exported.inputs, exported.results, weights=str(folder / WEIGHTS_FILE))
    text = bind_weights(*exported.modules["decomposed"], signature, False)
    inputs = [np.array(map_tensor(folder / "input0.bin", exported.inputs[0]))]
    return Prepared(text, call_of(signature, inputs), exported.weight_bytes // 4)


def _written(text: str, types: Sequence[TensorType], result: TensorType) -> Prepared:
    arguments = ", ".join(f"%in{index}: {each}" for index, each in enumerate(types))
    text = f"func.func @main({arguments}) -> {result} {{\n{text}\nreturn %y : {result}\n}}"
    inputs = [generated(each, Domain(), "real", np.random.default_rng(0)) for each in types]
    return Prepared(text.encode(), Call("main", inputs), sum(each.size for each in types))


def _named(op: str, dtype: str, sums: str, shapes: Sequence[tuple[int, ...]], _: Path) -> Prepared:
    a, b, c = (TensorType(x, y) for x, y in zip(shapes, (dtype, dtype, sums), strict=True))
    text = (
        f"%zeros = arith.constant dense<{c.element.zero_literal}> : {c}\n"
        f"%y = linalg.{op} ins(%in0, %in1 : {a}, {b}) outs(%zeros : {c}) -> {c}"
    )
    return _written(text, [a, b], c)


def _matmul(m: int, n: int, k: int, dtype: str, sums: str) -> tuple[Any, Products]:
    return partial(_named, "matmul", dtype, sums, [(m, k), (k, n), (m, n)]), [(1, 1, m, n, k)]


def _attention(_: Path) -> Prepared:
    tensor = TensorType((16, 1024, 64), "f16")
    places = ("(h, m, d)", "(h, s, d)", "(h, s, n)", "()", "(h, m, n)")
    maps = ", ".join(f"affine_map<(h, m, d, s, n) -> {each}>" for each in places)
    text = (
        f"%scale = arith.constant 0.125 : f16\n%room = tensor.empty() : {tensor}\n"
        f"%y = iree_linalg_ext.attention <indexing_maps = [{maps}]> ins(%in0, %in1, %in2, %scale : "
        f"{tensor}, {tensor}, {tensor}, f16) outs(%room : {tensor}) {{\n^bb0(%s: f32):\n"
        f"iree_linalg_ext.yield %s : f32\n}} -> {tensor}"
    )
    return _written(text, [tensor] * 3, tensor)


_CONVOLVED = [(4, 58, 58, 128), (3, 3, 128, 128), (4, 56, 56, 128)]
PROGRAMS: dict[str, tuple[Callable[[Path], Prepared], Products]] = {
    "matmul 2048x2048x2048 f32": _matmul(2048, 2048, 2048, "f32", "f32"),
    "matmul 1024x4096x4096 bf16": _matmul(1024, 4096, 4096, "bf16", "f32"),
    "matmul 2048x2048x2048 i8": _matmul(2048, 2048, 2048, "i8", "i32"),
    "matmul 1x11008x4096 f16": _matmul(1, 11008, 4096, "f16", "f32"),
    "convolution 4x56x56x128, 3x3": (
        partial(_named, "conv_2d_nhwc_hwcf", "f32", "f32", _CONVOLVED),
        [(1, 1, 4 * 56 * 56, 128, 9 * 128)],
    ),
    "attention 16x1024x64 f16": (_attention, [(2, 16, 1024, 1024, 64)]),
    f"BERT, {LAYERS} layers, {TOKENS} tokens": (_bert, _BERT_PRODUCTS),
}


def _numpy_s(products: Products) -> float:
    total = 0.0
    for count, batch, m, n, k in products:
        a, b = (np.ones(shape, np.float32) for shape in ((batch, m, k), (batch, k, n)))
        with threadpool_limits(1):
            started = time.process_time()
            for _ in range(count):
                a @ b
            total += time.process_time() - started
    return total


def _interpret(prepared: Prepared) -> tuple[float, float, bool]:
    """Return the CPU seconds to read and run it, the peak memory in MiB, and if it used spread."""
    from ukbench.verify.interpreter.evaluation import evaluate
    from ukbench.verify.interpreter.reading import read_program

    with threadpool_limits(1):
        started = time.process_time()
        outcome = evaluate(read_program(prepared.text, "benchmark"), prepared.call)
        spent = time.process_time() - started
    # Linux starts ru_maxrss at the parent's size, and this one afresh.
    status = Path("/proc/self/status").read_text()
    return spent, int(status.partition("VmHWM:")[2].split()[0]) / 1024, outcome.uses_spread


def _in_new_process(function: Callable[..., Any], argument: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, argument).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only programs whose name holds this word")
    word, is_met = parser.parse_args().k, True
    headings = ("Program", "NumPy", "Interpreter", "Goal", "Peak memory", "Data in f32", "Bound")
    print(f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", sep="\n")
    for name, (prepare, products) in ((k, x) for k, x in PROGRAMS.items() if word in k):
        with tempfile.TemporaryDirectory() as folder:
            prepared = _in_new_process(prepare, Path(folder))
            spent, peak, uses_spread = _in_new_process(_interpret, prepared)
        numpy_s = _numpy_s(products)
        is_met &= spent <= 10 * numpy_s + 1
        times = " | ".join(f"{each:.2f} s" for each in (numpy_s, spent, 10 * numpy_s + 1))
        memory = f"{peak:.0f} MiB | {prepared.elements / 2**18:.0f} MiB"
        bound = "spread" if uses_spread else "carried"
        print(f"| {name} | {times} | {memory} | {bound} |", flush=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
