"""Times a module that loops over small matmuls against the same loop in NumPy, untuned.

    .venv/bin/python benchmarks/small_cubes.py

Run nothing else meanwhile.
"""

import importlib
import os
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from passing_run import measured

import ukbench
from ukbench.core.variants import CUSTOM, OFF
from ukbench.importing.opening import open_case
from ukbench.matrix.jobs import Job
from ukbench.results.formatting import format_speedup, format_time
from ukbench.runner.evaluation import evaluate_in_scratch
from ukbench.runner.planning import RunPlan
from ukbench.toolchain.context import Context, open_context
from ukbench.toolchain.settings import Settings
from ukbench.workloads.base import Baseline, BaselineCall
from ukbench.workloads.imported import escape
from ukbench.workloads.libraries import Library

SIDES, TURNS = (64, 96, 128, 192, 256), 100
MODULE = """
func.func @main(%x: !t, %w: !t) -> !t {{
  %first = arith.constant 0 : index
  %step = arith.constant 1 : index
  %end = arith.constant {turns} : index
  %zeros = arith.constant dense<0.0> : !t
  %last = scf.for %turn = %first to %end step %step iter_args(%y = %x) -> !t {{
    %next = linalg.matmul ins(%y, %w : !t, !t) outs(%zeros : !t) -> !t
    scf.yield %next : !t
  }}
  return %last : !t
}}"""


def in_numpy(library: Library, inputs: Sequence[Any]) -> BaselineCall:
    buffers = [library.empty(inputs[0].shape, np.float32) for _ in range(2)]

    def call(_outputs: Sequence[Any]) -> list[Any]:
        latest, weights = inputs
        for turn in range(TURNS):
            latest = np.matmul(latest, weights, out=buffers[turn % 2])
        return [latest]

    return call


def race(side: int, folder: Path, context: Context) -> float:
    file, weights = folder / "loop.mlir", folder / "w.npy"
    file.write_text(f"!t = tensor<{side}x{side}xf32>{MODULE.format(turns=TURNS)}")
    # An orthogonal matrix keeps the values in range.
    np.save(weights, np.linalg.qr(np.random.default_rng(0).standard_normal((side, side)))[0])
    case = ukbench.parse_case(f"mlir file={escape(str(file))} inputs=[_,@{escape(str(weights))}]")
    program = open_case(case, (), folder, context)
    # The baseline's process imports this file by its name.
    prepare = importlib.import_module(Path(__file__).stem).in_numpy
    program.library_baselines = [
        Baseline("numpy", "numpy", "sgemm", program.entry.results, prepare, True)
    ]
    jobs = [Job(case, "cpu", variant, {}) for variant in (CUSTOM, OFF)]
    custom, *others = evaluate_in_scratch(RunPlan(jobs, programs={case: program}), context)
    off, numpy = (measured(ukbench.speedup(custom, over=row)) for row in others)
    each = format_time(measured(custom.time_us) / TURNS)
    print(f"| {side} | {each} | {format_speedup(numpy)} | {format_speedup(off)} |", flush=True)
    return numpy.ratio


def main() -> None:
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    print("| Side | A turn of custom | Over NumPy | Over off |\n|---|---|---|---|")
    settings = Settings(baselines=True, budget=0.6, check_runs=2, tuning=False)
    with open_context(settings) as context, tempfile.TemporaryDirectory() as folder:
        ratios = [race(side, Path(folder), context) for side in SIDES]
    print(f"mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
