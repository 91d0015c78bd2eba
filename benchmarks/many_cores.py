"""Counts what plans for many threads pack, and how evenly their blocks divide. It times nothing.

.venv/bin/python benchmarks/many_cores.py
"""

from functools import partial

from matmul_vs_peers import TRACKED

import ukbench
from ukbench.core.sizes import ceil_div
from ukbench.rewrite.dispatching import rewrite
from ukbench.targets.cpu.families import FAMILIES
from ukbench.targets.cpu.matmul_plan import MatmulPlan
from ukbench.targets.cpu.planning import plan_kernel

SHAPES = (*TRACKED, "M=2048 N=2048 K=2048", "M=4096 N=4096 K=4096")
FAMILY = next(each for each in FAMILIES if each.name == "avx512")


def counts(shape: str, threads: int) -> list[str]:
    text = ukbench.parse_case(f"matmul {shape}").workload.mlir()
    choose = partial(plan_kernel, family=FAMILY, threads=threads)
    (plan,) = rewrite(text.encode(), choose, False).kernels.values()
    assert isinstance(plan, MatmulPlan)
    work, block = plan.contraction, plan.blocking
    copies_of_b = 1 if plan.kernel == "prepacked" else ceil_div(work.m, block.block_m)
    copies_of_a = ceil_div(work.n, block.block_n) * ("#define A_IN_PLACE 0" in plan.c_source("x"))
    packed = copies_of_a * work.a.nbytes + copies_of_b * work.b.nbytes
    # Each block goes to the worker that is free first.
    loads = [0] * threads
    for m in range(0, work.m, block.block_m):
        for n in range(0, work.n, block.block_n):
            loads[loads.index(min(loads))] += min(block.block_m, work.m - m) * min(
                block.block_n, work.n - n
            )
    imbalance = max(loads) * threads / sum(loads) - 1
    cells = (threads, plan.kernel, f"{plan.workgroups / threads:.1f}", copies_of_b)
    return [shape, *map(str, cells), f"{packed >> 20} MiB", f"{imbalance:.0%}"]


if __name__ == "__main__":
    print("| Shape | Threads | Kernel | Blocks a thread | Times B is packed | Packed | Imbalance |")
    print("|---" * 7 + "|")
    for shape in SHAPES:
        for threads in (16, 64):
            print(f"| {' | '.join(counts(shape, threads))} |")
