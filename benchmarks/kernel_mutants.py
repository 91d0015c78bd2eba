"""Plants faults in the real CPU kernels, and counts how many of them the check catches.

Each mutant is built and checked as a user's edited kernel is. Whether it matters is decided apart
from the check: IREE's own tool runs it on other inputs, and this file's formulas give the answer.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from kernel_faults import MUTANTS, Mutant

import ukbench
from ukbench.core.tensors import Array

# An error counts as more than rounding if it is this many times the right kernel's largest.
BEYOND_ROUNDING = 10
# Of the first operand. For attention, these give a nearly flat and a peaked softmax.
SCALES = (0.1, 3.0)
# The status of an edit to code that this CPU's kernel for the case does not use.
UNREACHED = "unreached"
TOOLS = sysconfig.get_path("scripts")


class Outcome(NamedTuple):
    mutant: Mutant
    # Its largest error over the right kernel's.
    growth: float
    status: str

    @property
    def matters(self) -> bool:
        return self.growth > BEYOND_ROUNDING

    @property
    def is_caught(self) -> bool:
        return self.status in ("wrong", "run-error", "timeout")


def softmax_mean(scores: Array, values: Array) -> Array:
    peaks = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(peaks), 0, peaks))
    return np.asarray(weights @ values / np.maximum(weights.sum(axis=-1, keepdims=True), 1))


def matmul(op: Any, a: Array, b: Array, *bias: Array) -> Array:
    return np.asarray((a.T if op.transpose_a else a) @ (b.T if op.transpose_b else b) + sum(bias))


def attention(op: Any, q: Array, k: Array, v: Array, *masks: Array) -> Array:
    k, v = (np.repeat(each, op.H // op.Hkv, axis=1) for each in (k, v))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(op.D)
    for mask in masks:
        scores += (np.where(mask, 0, -np.inf) if op.mask == "bool" else mask)[:, None]
    if op.causal:
        diagonal = op.Sk - op.Sq if op.causal == "bottom_right" else 0
        scores = np.where(np.tri(op.Sq, op.Sk, diagonal, dtype=bool), scores, -np.inf)
    return softmax_mean(scores, v)


def paged_attention(op: Any, q: Array, k: Array, v: Array, table: Array, lengths: Array) -> Array:
    result = np.zeros(q.shape)
    for sequence, head in np.ndindex(op.B, op.H):
        tokens = np.arange(int(lengths[sequence]))
        place = table[sequence, tokens // op.P].astype(int), tokens % op.P, head * op.Hkv // op.H
        result[sequence, head] = softmax_mean(k[place] @ q[sequence, head], v[place])
    return result


FORMULAS: dict[str, Any] = {each.__name__: each for each in (matmul, attention, paged_attention)}


def draw_inputs(op: Any, scale: float) -> list[Array]:
    """Only the tables, lengths and boolean masks are the op's own."""
    rng = np.random.default_rng(2024)
    inputs = op.inputs(op.fills[-1], rng)
    for index, array in enumerate(inputs):
        if array.dtype == np.int8:
            inputs[index] = rng.integers(-128, 128, array.shape, np.int8)
        elif array.dtype.kind not in "iub":
            values = rng.normal(0, scale if index == 0 else 1, array.shape)
            inputs[index] = values.astype(array.dtype)
    return list(inputs)


def largest_errors(case: str, binary: Path) -> list[float]:
    """For each of SCALES, as a share of the largest result. A crash or a NaN gives infinity."""
    op, folder, errors = ukbench.parse_case(case).workload, binary.parent, []
    (result,) = op.signature.results
    for scale in SCALES:
        inputs = draw_inputs(op, scale)
        line = [f"{TOOLS}/iree-run-module", f"--module={binary.name}", "--output=@result.bin"]
        arguments = [*inputs, np.full(result.shape, 77, result.numpy)]
        for index, tensor in enumerate((*op.signature.inputs, result)):
            (folder / f"{index}.bin").write_bytes(arguments[index].tobytes())
            line.append(f"--input={tensor.shape_and_dtype}=@{index}.bin")
        if subprocess.run(line, cwd=folder, capture_output=True, check=False).returncode:
            errors.append(np.inf)
            continue
        found = np.frombuffer((folder / "result.bin").read_bytes(), result.numpy)
        truth = FORMULAS[op.name](op, *(each.astype(np.float64) for each in inputs))
        with np.errstate(invalid="ignore"):
            error = np.abs(found.astype(np.float64) - truth.ravel()).max() / np.abs(truth).max()
        errors.append(np.inf if np.isnan(error) else float(error))
    return errors


def build_original(case: str, out: Path) -> tuple[Path, list[float]]:
    """The row's folder, and the right kernel's errors."""
    (row,) = ukbench.run(case, ukernels="custom", check_only=True, tuning=False, out=out).rows
    folder = out / (row.folder or "")
    errors = largest_errors(case, folder / "module.vmfb")
    # A larger error means that a formula above is wrong.
    if row.status != "ok" or max(errors) > 0.02:
        sys.exit(f"{case} is {row.status} with errors of {errors} before any edit: {row.message}")
    return folder, errors


def judge(mutant: Mutant, folder: Path, original_errors: list[float]) -> Outcome:
    """`folder` is a copy of the right kernel's row."""
    source = folder / "ukernels" / mutant.file
    if mutant.old not in (text := source.read_text()):
        sys.exit(f"{mutant.file} no longer holds {mutant.old!r}")
    source.write_text(text.replace(mutant.old, mutant.new))
    environment = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}
    built = subprocess.run(["sh", folder / "build.sh"], env=environment, capture_output=True)
    if built.returncode:
        sys.exit(f"{mutant.new!r} does not build: {built.stderr.decode()}")
    if (folder / "rebuilt.vmfb").read_bytes() == (folder / "module.vmfb").read_bytes():
        return Outcome(mutant, 1.0, UNREACHED)
    pairs = zip(largest_errors(mutant.case, folder / "rebuilt.vmfb"), original_errors, strict=True)
    growth = max(error / max(right, 1e-30) for error, right in pairs)
    module, out = folder / "lowered.mlir", folder / "checked"
    (row,) = ukbench.run(mutant.case, mlir=module, ukernels="off", check_only=True, out=out).rows
    return Outcome(mutant, growth, row.status)


def outcomes(mutants: Iterable[Mutant]) -> Iterator[Outcome]:
    originals: dict[str, tuple[Path, list[float]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for index, mutant in enumerate(mutants):
            if mutant.case not in originals:
                originals[mutant.case] = build_original(mutant.case, Path(scratch, f"row{index}"))
            folder, errors = originals[mutant.case]
            yield judge(mutant, shutil.copytree(folder, Path(scratch, str(index))), errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="The first mutant to try.")
    parser.add_argument("--count", type=int, default=len(MUTANTS))
    options = parser.parse_args()
    counts: Counter[tuple[bool, bool]] = Counter()
    chosen = MUTANTS[options.first : options.first + options.count]
    for index, outcome in enumerate(outcomes(chosen), options.first):
        counts[outcome.matters, outcome.is_caught] += outcome.status != UNREACHED
        kind, file, _, _, case = outcome.mutant
        print(
            f"{index:>2} {outcome.status:<9} error x{outcome.growth:<8.2g} {kind}, {file}: {case}"
        )
    for matters, label in ((True, "change an output beyond rounding"), (False, "do not")):
        caught, passed = counts[matters, True], counts[matters, False]
        print(f"{caught + passed} mutants {label}: {caught} are caught, {passed} pass")
    print(f"{len(chosen) - counts.total()} edits leave the binary as it was")
    return int(counts[True, False] > 0)


if __name__ == "__main__":
    sys.exit(main())
