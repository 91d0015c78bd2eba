"""Times `custom` matmuls, untuned, against their goals, and prints the tables in docs/figures.md.

    .venv/bin/python benchmarks/matmul_vs_peers.py [tracked] [random] [decode] [forms]

Each case is held to the fastest peer of its own run. Exits 1 if a goal is missed. Run nothing else
meanwhile.
"""

import argparse
import itertools
import os
import random
import statistics
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

# These force OpenBLAS onto an old kernel, which would be an unfair baseline.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

from passing_run import measured, rows_by_case  # noqa: E402

import ukbench  # noqa: E402
from ukbench.results.formatting import format_share, format_speedup, format_time  # noqa: E402
from ukbench.results.rows import Speedup  # noqa: E402

TRACKED = ("M=512 N=512 K=4096", "M=512 N=4096 K=512", "M=4096 N=512 K=512")
# 256 MiB in bf16. A cache of 32 MiB still holds part of half as much, which blurs the ceiling.
DECODE = "matmul M=1,16 N=16384 K=8192 dtype=f32,bf16 transpose_b=false,true"
FORMS = {
    "with a row of bias": "dtype=f32 bias=row",
    "to bf16": "dtype=bf16 out=bf16",
    "shifted to i8": "dtype=i8 out=i8",
    "blocked": "dtype=f32,bf16,i8 layout=blocked",
}
RANDOM_SHAPES, LONGEST_SIDE, SHORTEST_US = 40, 4096, 1000


class Race(NamedTuple):
    custom: ukbench.Row
    peer: ukbench.Row
    speedup: Speedup
    form: str = ""

    @property
    def percent(self) -> float:
        return self.custom.roofline.percent if self.custom.roofline else 0

    def cells(self) -> list[str]:
        params, roofline = self.custom.params, self.custom.roofline
        form = "B as [N, K]" if params.get("transpose_b") else self.form
        return [
            f"{params['M']}, {params['N']}, {params['K']}",
            ", ".join(filter(None, [params["dtype"], form])),
            format_time(measured(self.custom.time_us)),
            f"{format_time(measured(self.peer.time_us))} (`{self.peer.variant}`)",
            format_speedup(self.speedup),
            format_share(roofline) if roofline else "",
        ]


def races(cases: str, variants: str = "custom", **options: Any) -> Iterator[Race]:
    for custom, *peers in rows_by_case(cases, ukernels=variants, check_runs=2, **options):
        is_plain_i8 = custom.params["dtype"] == "i8" and custom.params.get("out", "i32") == "i32"
        needed = {"numpy", "torch", *["onnxruntime"] * is_plain_i8}
        if missing := needed - {peer.variant for peer in peers}:
            sys.exit(f"{missing.pop()} is one of the peers; `make test` installs it")
        each = (Race(custom, peer, measured(ukbench.speedup(custom, over=peer))) for peer in peers)
        yield min(each, key=lambda race: race.speedup.ratio)


def tabulate(title: str, each: Iterator[Race]) -> list[Race]:
    headings = (
        "M, N, K",
        "Type",
        "custom",
        "Fastest peer",
        "Speed-up (95% interval)",
        "Of the limit",
    )
    print(f"\n{title}\n\n| {' | '.join(headings)} |", "|---" * len(headings) + "|", sep="\n")
    finished = []
    for race in each:
        print(f"| {' | '.join(race.cells())} |", flush=True)
        finished.append(race)
    return finished


def judge(name: str, figure: float, goal: float) -> bool:
    print(f"{name}: {figure:.3g}, for a goal of {goal}{'' if figure >= goal else ': MISSED'}")
    return figure >= goal


def judge_ratios(finished: Sequence[Race], mean: float, least: float) -> list[bool]:
    ratios = [race.speedup.ratio for race in finished]
    return [
        judge("geometric mean", statistics.geometric_mean(ratios), mean),
        judge("least", min(ratios), least),
    ]


def tracked(**options: Any) -> list[bool]:
    reached = []
    # IREE's bf16 fallback takes seconds a call, and is no one's fastest peer.
    for dtype, variants in (("f32", "custom"), ("bf16", "custom"), ("i8", "custom,builtin")):
        cases = (f"matmul {shape} dtype={dtype}" for shape in TRACKED)
        each = (
            race for case in cases for race in races(case, variants, budget=2, loads=32, **options)
        )
        finished = tabulate(f"The tracked shapes in {dtype}", each)
        reached += judge_ratios(finished, mean=1.15, least=1.05 if dtype == "f32" else 1.0)
    return reached


def random_races(**options: Any) -> Iterator[Race]:
    """Each side is log-uniform, so that thin shapes are as likely as square ones."""
    rng = random.Random(0)
    while True:
        m, n, k = (round(LONGEST_SIDE ** rng.random()) for _ in range(3))
        # No CPU's two cores take a millisecond over less.
        if m * n * k > 5e7 or m * n + n * k + k * m > 5e6:
            (race,) = races(
                f"matmul M={m} N={n} K={k}", budget=1, loads=18, roofline=False, **options
            )
            if max(measured(race.custom.time_us), measured(race.peer.time_us)) > SHORTEST_US:
                yield race


def random_shapes(**options: Any) -> list[bool]:
    each = itertools.islice(random_races(**options), RANDOM_SHAPES)
    return judge_ratios(tabulate("Random shapes", each), mean=1.0, least=0.8)


def decode(**options: Any) -> list[bool]:
    """decode_vs_limit.py holds these to their goal."""
    tabulate("Decode", races(DECODE, budget=1, loads=6, **options))
    return []


def forms(**options: Any) -> list[bool]:
    """These have no goal."""
    each = (
        race._replace(form=form)
        for form, case in FORMS.items()
        for race in races(f"matmul {TRACKED[1]} {case}", budget=2, loads=24, **options)
    )
    tabulate("Epilogues and the blocked layout", each)
    return []


PARTS = {"tracked": tracked, "random": random_shapes, "decode": decode, "forms": forms}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    if unknown := set(given.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    reached = [x for part in given.parts or PARTS for x in PARTS[part](threads=given.threads)]
    return 0 if all(reached) else 1


if __name__ == "__main__":
    sys.exit(main())
