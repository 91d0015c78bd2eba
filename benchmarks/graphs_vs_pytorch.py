"""Times `custom` against PyTorch on attention and the graphs, for the table in docs/figures.md.

    .venv/bin/python benchmarks/graphs_vs_pytorch.py [-k WORD]

Each case is held to the fastest of its PyTorch baselines in the same run. Exits 1 if a ratio is
under its goal, or bgemm compiles too slowly. Run nothing else meanwhile.
"""

import argparse
import sys
from collections.abc import Sequence

from passing_run import measured, rows_by_case

import ukbench
from ukbench.results.formatting import format_share, format_speedup, format_time

# None: shown for comparison only.
GOALS = {
    "attention H=12 S=512 D=64 dtype=f32,bf16 causal=false,true": 1.2,
    "attention H=8 S=2048 D=128 dtype=f32,bf16 causal=false,true": 1.2,
    "paged_attention case=Case1,Case2 cut=spmd,unroll,batch": 1.5,
    "paged_attention B=16 H=32 Hkv=8 D=128 P=64 context=4096": 1.5,
    "bgemm case=Case0": 0.9,
    "alternating_matmul_add case=Case1": None,
    "qwen3_decode layers=1": 1.2,
}
BGEMM_COMPILE_LIMIT_S = 20
# For the cut that leaves the whole step to one kernel.
PAGED_PERCENT_OF_LIMIT = 65


def judge(rows: Sequence[ukbench.Row], goal: float | None) -> tuple[str, bool]:
    """One line of the table, and whether the case reaches its goal."""
    custom, peers = rows[0], [row for row in rows if row.variant.startswith("torch")]
    if not peers:
        sys.exit("PyTorch is the peer; `make test` installs it")
    peer = min(peers, key=lambda row: measured(ukbench.speedup(custom, over=row)).ratio)
    speedup, compile_s = (
        measured(ukbench.speedup(custom, over=peer)),
        measured(custom.build).compile_s,
    )
    name = ukbench.parse_case(custom.case).name
    cut = f" cut={custom.params['cut']}" if "cut" in custom.params else ""
    cells = [
        f"`{custom.op} case={name}{cut}`" if name else f"`{custom.case}`",
        format_time(measured(custom.time_us)),
        f"{format_time(measured(peer.time_us))} (`{peer.variant}`)",
        format_speedup(speedup),
        f"{goal}x" if goal else "",
        format_share(custom.roofline) if custom.roofline else "",
        f"{compile_s:.0f} s",
    ]
    is_slow_build = custom.op == "bgemm" and compile_s >= BGEMM_COMPILE_LIMIT_S
    percent = custom.roofline.percent if custom.roofline else 0
    is_far = custom.params.get("cut") == "spmd" and percent < PAGED_PERCENT_OF_LIMIT
    is_reached = speedup.ratio >= (goal or 0) and not is_slow_build and not is_far
    return f"| {' | '.join(cells)} |", is_reached


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the lines of GOALS that hold this")
    parser.add_argument("--budget", type=float, default=8, help="seconds for each row")
    parser.add_argument("--loads", type=int, default=48, help="loads of each row, budget allowing")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())
    word = options.pop("k")

    headings = (
        "Case",
        "custom",
        "PyTorch",
        "Speed-up (95% interval)",
        "Goal",
        "Of the limit",
        "Compile",
    )
    print(f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", sep="\n")
    reached = []
    for cases, goal in ((cases, goal) for cases, goal in GOALS.items() if word in cases):
        for rows in rows_by_case(cases, ukernels="custom", rebuild=True, **options):
            line, is_reached = judge(rows, goal)
            print(line, flush=True)
            reached.append(is_reached)
    print(f"\n{sum(reached)} of {len(reached)} cases reach their goal")
    return 0 if reached and all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
