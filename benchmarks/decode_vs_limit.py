"""The share of the machine's limit that `custom` reaches in decode, untuned.

    .venv/bin/python benchmarks/decode_vs_limit.py [matmul] [attention] [CASE...]

Each case takes turns with two probes: one reads as many bytes, and one only multiplies and adds.
The slower of the two sets the limit. Run nothing else meanwhile.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from thread_scaling import load_medians, on_threads

from ukbench.core.stats import paired_ratio
from ukbench.process.host import cpu_identity
from ukbench.runner.roofline.probes import Peak, Sweep
from ukbench.toolchain.context import Context, open_context
from ukbench.toolchain.settings import Settings
from ukbench.workloads import Workload
from ukbench.workloads.cases import parse_case

# The widest layer of Llama 3 8B, Phi-3 mini, Gemma 2 9B and Qwen2.5 7B. None fits in a cache.
LAYERS = ("N=14336 K=4096", "N=16384 K=3072", "N=14336 K=3584", "N=18944 K=3584")
# The heads of the same models.
HEADS = ("H=32 Hkv=8 D=128", "H=32 Hkv=32 D=96", "H=16 Hkv=8 D=256", "H=28 Hkv=4 D=128")
PARTS = {
    "matmul": [
        f"matmul M={m} {layer} dtype={dtype} transpose_b=true constant_b=true"
        for dtype in ("f32", "bf16", "i8")
        for m in (1, 4, 16)
        for layer in LAYERS
    ],
    "attention": [
        f"{op} B=8 {heads} dtype=bf16"
        for op in ("paged_attention P=16 context=4096", "attention Sq=1 Sk=4096")
        for heads in HEADS
    ],
}


def share_of_limit(workload: Workload, context: Context) -> float:
    threads, dtype = len(context.cpus), str(workload.compute_type)
    is_widened = dtype == "bf16" and "avx512_bf16" not in cpu_identity()[1]
    probes = (
        Sweep("read", workload.traffic_bytes, threads),
        Peak("f32" if is_widened else dtype, threads),
    )
    with tempfile.TemporaryDirectory() as out:
        group = [on_threads(x, threads, Path(out), context) for x in (workload, *probes)]
        own, *others = load_medians(group, context)
    works = (workload.traffic_bytes, workload.flops)
    memory, compute = (
        paired_ratio(times, own)[0] * work / probe.work
        for times, work, probe in zip(others, works, probes, strict=True)
    )
    rate = workload.traffic_bytes / statistics.median(own) / 1e3
    limit = "memory" if memory > compute else "compute"
    print(f"{max(memory, compute):4.0%} {limit:7} {rate:5.1f} GB/s", end="  ")
    return max(memory, compute)


def main() -> None:
    with open_context(Settings(loads=6, budget=0.4, check_runs=2, tuning=False)) as context:
        for part in sys.argv[1:] or PARTS:
            shares = []
            for case in PARTS.get(part, [part]):
                shares.append(share_of_limit(parse_case(case).workload, context))
                print(case, flush=True)
            if part in PARTS:
                print(f"mean {statistics.geometric_mean(shares):.0%}, least {min(shares):.0%}")


if __name__ == "__main__":
    main()
