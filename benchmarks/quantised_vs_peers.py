"""Times `custom` on 4-bit weights against ONNX Runtime and ggml, untuned.

    pip install --no-binary ggml-python ggml-python
    .venv/bin/python benchmarks/quantised_vs_peers.py [--rows 1,4] [--activations i8]

Every side packs its weights once. Run nothing else meanwhile.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from ggml_peer import WithGgml, library_folder
from passing_run import measured

import ukbench
from ukbench.core.variants import CUSTOM
from ukbench.matrix.jobs import Job
from ukbench.results.formatting import format_speedup, format_time
from ukbench.results.rows import Speedup
from ukbench.runner.evaluation import evaluate_in_scratch
from ukbench.runner.planning import RunPlan
from ukbench.toolchain.context import Context, open_context
from ukbench.toolchain.settings import Settings
from ukbench.workloads.cases import Case

# N and K, from each model's config.json.
LAYERS = {
    "Llama 3 8B, up": (14336, 4096),
    "Phi-3 mini, down": (3072, 8192),
    "Gemma 2 2B, up": (9216, 2304),
    "Qwen2.5 1.5B, down": (1536, 8960),
}


def race(op: WithGgml, context: Context) -> Speedup:
    """Over the faster peer."""
    case = Case.of(op)
    plan = RunPlan([Job(case, "cpu", CUSTOM, {})], programs={case: op})
    custom, *peers = rows = evaluate_in_scratch(plan, context)
    if failed := [row for row in rows if row.status != "ok"]:
        sys.exit(f"{case} {failed[0].variant} is {failed[0].status}: {failed[0].message}")
    times = ", ".join(f"{row.variant} {format_time(measured(row.time_us))}" for row in rows)
    speedup = min((measured(ukbench.speedup(custom, x)) for x in peers), key=lambda x: x.ratio)
    print(f"  M={op.M}: {format_speedup(speedup)}; {times}", flush=True)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="1,4,16,128,512")
    parser.add_argument("--activations", default="float,i8")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    if library_folder() is None:
        sys.exit("ggml is one of the peers: pip install --no-binary ggml-python ggml-python")
    # The peer's process imports ggml_peer.
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    settings = Settings(baselines=True, check_runs=2, tuning=False, threads=given.threads)
    with open_context(settings) as context:
        for activations in given.activations.split(","):
            ratios = []
            for layer, (n, k) in LAYERS.items():
                print(f"{layer}, with {activations} activations")
                sizes = {"N": n, "K": k, "weights": "i4", "activations": activations}
                ops = (WithGgml.create({**sizes, "M": int(m)}) for m in given.rows.split(","))
                ratios += [race(op, context).ratio for op in ops]
            print(f"mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
