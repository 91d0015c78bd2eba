"""Times `custom` against its peers on the tracked shapes, and prints the table in docs/figures.md.

    .venv/bin/python benchmarks/matmul_vs_peers.py

f32 and bf16 are held to the faster of NumPy and PyTorch, and i8 to IREE's own ukernel. Exits 1 if
a ratio is under 1.0. Run nothing else meanwhile.
"""

import argparse
import itertools
import os
import sys
from collections.abc import Sequence

# These force OpenBLAS onto an old kernel, which would be an unfair baseline.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

import ukbench  # noqa: E402
from ukbench.spelling import format_speedup, format_time  # noqa: E402

GOAL = 1.0
LIBRARIES = ("numpy", "torch")
COLUMNS = ("custom", "builtin", *LIBRARIES, "torch-native")


def judge(rows: Sequence[ukbench.Row]) -> tuple[str, bool]:
    """One line of the table, and whether the case reaches the goal."""
    by_variant = {row.variant: row for row in rows}
    custom, params = by_variant["custom"], rows[0].params
    peers = ("builtin",) if params["dtype"] == "i8" else LIBRARIES
    speedups = {peer: ukbench.speedup(custom, over=by_variant[peer]) for peer in peers}
    peer = min(peers, key=lambda name: speedups[name].ratio)
    cells = [
        f"{params['M']}, {params['N']}, {params['K']}",
        params["dtype"],
        *(format_time(by_variant[x].time_us) if x in by_variant else "" for x in COLUMNS),
        peer,
        format_speedup(speedups[peer]),
    ]
    return f"| {' | '.join(cells)} |", speedups[peer].ratio >= GOAL


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=10, help="seconds for each row")
    parser.add_argument("--loads", type=int, default=120, help="loads of each row")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())

    lines, reached = [], []
    # IREE's bf16 fallback takes seconds a call, and is no one's fastest peer.
    for dtype, variants in (("f32", "custom"), ("bf16", "custom"), ("i8", "custom,builtin")):
        results = ukbench.run(
            suite="default",
            keyword=f"matmul dtype={dtype}",
            ukernels=variants,
            baselines=True,
            progress=lambda line: print(line, file=sys.stderr),
            **options,
        )
        for row in results.rows:
            if row.status != "ok":
                sys.exit(f"{row.case} {row.variant} is {row.status}: {row.message}")
        if "torch" not in results.tools:
            sys.exit("PyTorch is one of the peers; `make test` installs it")
        for _, rows in itertools.groupby(results.rows, lambda row: row.case):
            line, is_reached = judge(list(rows))
            lines.append(line)
            reached.append(is_reached)

    headings = ("M, N, K", "dtype", *COLUMNS, "peer", "custom over peer (95% interval)")
    print(f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines, sep="\n")
    print(f"\n{results.machine['cpu']}, {results.rows[0].threads} threads; {results.tools}")
    print(f"{sum(reached)} of {len(reached)} cases reach {GOAL}x")
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
