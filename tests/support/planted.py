"""Modules whose matmul is a C kernel written by the test, to plant faults in."""

import platform
import subprocess
from pathlib import Path

import ukbench
from ukbench.ir.work.contraction import from_loops
from ukbench.targets.cpu.families import choose_family
from ukbench.targets.cpu.matmul_blocking import Blocking
from ukbench.targets.cpu.matmul_plan import MatmulPlan
from ukbench.toolchain.zig import zig

_KERNEL = """
#include <stddef.h>
static int calls;
void planted(const float *a, size_t a0, const float *b, size_t b0, float *c, size_t c0) {{
  enum {{ M = {M}, N = {N}, K = {K} }};
  a += a0, b += b0, c += c0;
  ++calls;
  for (int m = 0; m < M; ++m)
    for (int n = 0; n < N; ++n) {{
      float sum = 0;
      for (int k = 0; k < {depth}; ++k) {step};
      {store};
    }}
}}
"""


def planted_module(
    case,
    depth="K",
    step="sum += a[m * K + k] * b[k * N + n]",
    store="c[m * N + n] = sum",
    caller_owned=True,
):
    """Correct as it stands. Writes planted.o in the current folder."""
    workload = ukbench.parse_case(case).workload
    (a, b), (c,) = workload.signature.inputs, workload.signature.results
    Path("planted.c").write_text(
        _KERNEL.format(**workload.params, depth=depth, step=step, store=store)
    )
    target = f"{platform.machine()}-linux-none"
    flags = ["-target", target, "-O1", "-fPIC", "-ffreestanding", "-fno-sanitize=all", "-g0"]
    flags += ["-fno-stack-protector", "-fvisibility=hidden"]
    subprocess.run([zig(), "cc", *flags, "-c", "planted.c", "-o", "planted.o"], check=True)
    work = from_loops([a, b, c], [[0, 2], [2, 1], [0, 1]], accumulate=False)
    family = choose_family(platform.machine(), frozenset())
    whole = Blocking(work.m, work.n, work.k, 1, 1)
    text = MatmulPlan(work, family, 1, "packed", whole).dispatch_mlir("planted")
    storage = f", %c: {c} {{iree.abi.output = 0 : index}}" if caller_owned else ""
    return text.replace("private @call", "@main").replace(f", %initial: {c}", storage)
