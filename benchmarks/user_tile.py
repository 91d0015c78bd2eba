"""Measures examples/tile.c, as a user's kernel, against `custom`.

python benchmarks/user_tile.py
"""

import sys
import tempfile
from pathlib import Path

import ukbench
from ukbench.results.formatting import format_speedup

TILE = Path(__file__).parents[1] / "examples/tile.c"
SHAPES = [
    "M=512 N=512 K=4096",
    "M=512 N=4096 K=512",
    "M=4096 N=512 K=512",
    "M=N=K=256",
    "M=N=K=1000",
]


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        results = ukbench.run(
            [f"matmul {shape}" for shape in SHAPES],
            ukernels="custom",
            kernels={"tile": TILE},
            over="custom",
            budget=2,
            tuning=False,
            roofline=False,
            out=out,
        )
    for row in (each for each in results.rows if each.variant == "tile"):
        if row.speedup is None:
            sys.exit(f"{row.case} is {row.status}: {row.message}")
        print(f"{row.case}: {format_speedup(row.speedup)}")


if __name__ == "__main__":
    main()
