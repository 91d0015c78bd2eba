"""Times `off` with and without data tiling, and shows what the default's rule loses.

    .venv/bin/python benchmarks/data_tiling.py [--random COUNT] [--seed SEED]

Without --random it runs the grid that the rule was derived from. Run nothing else meanwhile.
"""

import argparse
import itertools
import random
import statistics
import tempfile
from pathlib import Path

from passing_run import measured

import ukbench

GRID = (
    "matmul M=1,4,16,32,64 N=2048 K=2048 dtype=f32,bf16,i8 transpose_b=false,true",
    "matmul M=1,16 N=2048 K=2048 dtype=f16 transpose_b=false,true",
    "matmul M=2048 N=1,16,64 K=2048 dtype=f32,bf16,i8",
    "matmul M=32 N=32 K=32 dtype=f32,bf16,i8",
    "matmul M=128 N=128 K=128 dtype=f32,bf16,i8 transpose_b=false,true",
    "matmul M=512 N=512 K=1024 dtype=f32,bf16,f16,i8 transpose_b=false,true",
    "matmul M=203 N=515 K=301 dtype=f32,bf16,i8 transpose_b=false,true",
    "attention H=12 S=512 D=64 dtype=f32,bf16",
    "attention H=8 Hkv=2 S=512 D=128 dtype=f32,bf16 causal=true",
    "attention H=32 Hkv=8 Sq=1 Sk=2048 D=128 dtype=f32,bf16",
    "paged_attention B=8 H=32 Hkv=4 D=128 P=16 lengths=[2048,517,1300,33]",
    "bgemm case=Bgemm64",
)


def random_cases(count: int, seed: int) -> list[str]:
    """Sides are log-uniform, and mostly multiples of 16, as in real models."""
    rng = random.Random(seed)
    cases: list[str] = []
    while len(cases) < count:
        m, n, k = (round(2 ** rng.uniform(low, 12)) for low in (0, 4, 5))
        if rng.random() < 0.75:
            m, n, k = (side - side % 16 or side for side in (m, n, k))
        if 1e5 < m * n * k < 1e9:
            dtype, transposed = rng.choice(["f32", "bf16", "f16", "i8"]), rng.random() < 0.5
            cases.append(f"matmul M={m} N={n} K={k} dtype={dtype} transpose_b={transposed}")
    return cases


def run(cases: list[str]) -> list[ukbench.Row]:
    configs = '[{ data_tiling = true }, { data_tiling = false }, { data_tiling = "auto" }]'
    with tempfile.TemporaryDirectory() as folder:
        matrix = Path(folder, "tracked.toml")
        matrix.write_text(
            f'[suites.default]\nvariants = "off"\nconfigs = {configs}\ncases = {cases}'
        )
        return ukbench.run(
            matrix=matrix,
            out=Path(folder, "out"),
            budget=0.1,
            loads=6,
            check_runs=2,
            roofline=False,
        ).rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random", type=int, metavar="COUNT", help="shapes in place of the grid")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = random_cases(options.random, options.seed) if options.random else list(GRID)
    print("| Case | Tiled over untiled time | The rule picks |\n|---|---|---|")
    losses: dict[str, list[float]] = {"The rule": [], "Always tiled": [], "Never tiled": []}
    for case, (tiled, untiled, chosen) in itertools.groupby(run(cases), lambda row: row.case):
        if tiled.status != "ok" or untiled.status != "ok":
            print(f"| `{case}` | {tiled.status} and {untiled.status} | |")
            continue
        ratio = measured(ukbench.speedup(untiled, over=tiled)).ratio
        is_tiled = measured(chosen.build).data_tiling
        print(f"| `{case}` | {ratio:.2f} | {'tiled' if is_tiled else 'untiled'} |")
        for name, tiles in zip(losses, (is_tiled, True, False), strict=True):
            losses[name].append(max(ratio if tiles else 1 / ratio, 1))
    print("\n| Choice | Time over the faster setting's: geometric mean | Worst |\n|---|---|---|")
    for name, each in losses.items():
        print(f"| {name} | {statistics.geometric_mean(each):.2f} | {max(each):.2f} |")


if __name__ == "__main__":
    main()
