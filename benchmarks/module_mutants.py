"""Counts the right programs that the check fails, and the mutants of them that it misses.

    .venv/bin/python benchmarks/module_mutants.py [--first SEED] [--count N] [--mutants N]

IREE compiles seeded random programs and their mutants, several in a module. Each output is held to
the interpreter's result for the program without a fault, on the data that `ukbench run` would use.
A mutant counts if it moves an output by over 16 times the right build's own largest error.
Exits 1 if a right program fails or such a mutant passes.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np
from random_programs import FAULTS, RandomProgram, random_program

from ukbench.core.tensors import Array, TensorType
from ukbench.verify.checking import compare
from ukbench.verify.domains import Domain, generated
from ukbench.verify.interpreter.calls import Call
from ukbench.verify.interpreter.evaluation import bound_arguments, evaluate, new_run, run_function
from ukbench.verify.interpreter.probing import probe, summary_of
from ukbench.verify.interpreter.program import Program
from ukbench.verify.interpreter.reading import read_program
from ukbench.verify.interpreter.rounding import Rounding
from ukbench.workloads.base import Expected, Fill

BEYOND_ROUNDING = 16
_IN_ONE_MODULE, _DATASETS = 6, 10


@dataclass
class Counts:
    right: int = 0
    by_spread: int = 0
    mutants: Counter[str] = field(default_factory=Counter)
    # Those that change no output beyond rounding, and how many of them fail all the same.
    slight: int = 0
    slight_caught: int = 0
    failed: list[str] = field(default_factory=list)
    missed: list[tuple[str, str]] = field(default_factory=list)


class Compiled:
    def __init__(self, text: str, is_tiled: bool) -> None:
        flags = [
            f"--iree-llvmcpu-target-cpu={'host' if is_tiled else 'generic'}",
            f"--iree-opt-data-tiling={str(is_tiled).lower()}",
            # Some odd shapes need more than the default.
            "--iree-llvmcpu-stack-allocation-limit=1048576",
        ]
        binary = iree.compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
        self._module = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")

    def call(self, name: str, inputs: Sequence[Array], result: TensorType) -> Array:
        """IREE's bindings know no bf16, so the functions take and give its bits."""
        found = self._module[f"{name}_bits"](*(x.view(_bits(x.dtype)) for x in inputs))
        return np.array(found.to_host()).view(result.numpy)


def _bits(dtype: np.dtype[Any]) -> str:
    return f"i{dtype.itemsize}"


def _with_wrapper(name: str, text: str, inputs: Sequence[TensorType], result: TensorType) -> str:
    def raw(tensor: TensorType) -> TensorType:
        return tensor.of(f"i{tensor.element.bits}")

    numbered = list(enumerate(inputs))
    casts = "".join(f"%x{i} = flow.tensor.bitcast %a{i} : {raw(x)} -> {x}\n" for i, x in numbered)
    return (
        f"{text.replace('func.func', 'func.func private', 1)}"
        f"func.func @{name}_bits({', '.join(f'%a{i}: {raw(x)}' for i, x in numbered)})"
        f" -> {raw(result)} {{\n{casts}"
        f"%y = call @{name}({', '.join(f'%x{i}' for i, _ in numbered)})"
        f" : ({', '.join(map(str, inputs))}) -> {result}\n"
        f"%r = flow.tensor.bitcast %y : {result} -> {raw(result)}\nreturn %r : {raw(result)}\n}}\n"
    )


def _datasets(program: Program, name: str, types: Sequence[TensorType]) -> Iterator[list[Array]]:
    rng, summary = np.random.default_rng(0), summary_of(program)
    trial = Call(name, [generated(each, Domain(), "real", rng) for each in types])
    domains = probe(program, trial, range(len(types)))
    fills: list[Fill] = ["real", "integers"] if summary.has_narrow_sums else ["real"]
    for index in range(_DATASETS):
        fill = fills[index % len(fills)]
        yield [generated(x, domains.get(i, Domain()), fill, rng) for i, x in enumerate(types)]


def _judge(random: RandomProgram, mutants: int, build: Compiled, counts: Counts) -> None:
    name, faults = f"p{random.seed}", random.faults(mutants)
    text, types, result = random.function(name)
    program = read_program(text.encode(), name)
    caught, large, mismatch, uses_spread = set(), set(), "", False
    for inputs in _datasets(program, name, types):
        call = Call(name, inputs)
        outcome = evaluate(program, call)
        expected = Expected(outcome.results[0].values, outcome.results[0].bound)
        right = build.call(name, inputs, result)
        mismatch, uses_spread = (
            mismatch or compare(right, expected).mismatch,
            uses_spread or outcome.uses_spread,
        )
        run = new_run(program, call, Rounding())
        exact = run_function(run, call, bound_arguments(run, call))[0].wide
        step = result.element.unit_roundoff * np.abs(exact).max()
        rounding = max(np.abs(right.astype(np.float64) - exact).max(), step)
        for index in range(len(faults)):
            output = build.call(f"{name}_{index}", inputs, result)
            if compare(output, expected).mismatch:
                caught.add(index)
            if not np.abs(output.astype(np.float64) - exact).max() <= BEYOND_ROUNDING * rounding:
                large.add(index)
    counts.right += 1
    counts.by_spread += uses_spread
    counts.failed += [f"{random}: {mismatch}"] * bool(mismatch)
    for index, (layer, fault) in enumerate(faults):
        if index not in large:
            counts.slight += 1
            counts.slight_caught += index in caught
            continue
        counts.mutants[fault] += 1
        counts.missed += [(fault, f"{random}, in layer {layer}")] * (index not in caught)


def count_verdicts(programs: Sequence[RandomProgram], mutants: int) -> Counts:
    counts = Counts()
    for first in range(0, len(programs), _IN_ONE_MODULE):
        batch, texts = programs[first : first + _IN_ONE_MODULE], []
        for each in batch:
            variants = {f"p{each.seed}_{i}": x for i, x in enumerate(each.faults(mutants))}
            for name, mutant in {f"p{each.seed}": None, **variants}.items():
                texts.append(_with_wrapper(name, *each.function(name, mutant)))
        build = Compiled("".join(texts), is_tiled=first // _IN_ONE_MODULE % 2 == 0)
        for each in batch:
            _judge(each, mutants, build, counts)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--count", type=int, default=120, help="how many programs")
    parser.add_argument("--mutants", type=int, default=3, help="how many mutants of each")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    counts = count_verdicts([*map(random_program, seeds)], options.mutants)
    print(f"Right programs: {counts.right}, of which {len(counts.failed)} failed.", end=" ")
    print(f"{counts.by_spread} were bounded by their spread.\n")
    print("| Fault | Mutants | Caught |", "|---|---|---|", sep="\n")
    missed = Counter(fault for fault, _ in counts.missed)
    for fault in FAULTS:
        print(f"| {fault} | {counts.mutants[fault]} | {counts.mutants[fault] - missed[fault]} |")
    print(f"\n{counts.slight} more stayed within rounding; {counts.slight_caught} of those failed.")
    for line in (
        *counts.failed,
        *(f"missed: {fault} in {place}" for fault, place in counts.missed),
    ):
        print(line)
    return 1 if counts.failed or counts.missed else 0


if __name__ == "__main__":
    sys.exit(main())
