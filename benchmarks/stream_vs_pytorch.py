"""Times the `stream` suite against PyTorch with out=, for the table in docs/figures.md.

    .venv/bin/python benchmarks/stream_vs_pytorch.py

Exits 1 if `custom` is slower anywhere. Run nothing else meanwhile.
"""

import argparse
import itertools
import sys
import tempfile

from passing_run import measured

import ukbench
from ukbench.results.formatting import format_figure, format_share, format_speedup

HEADINGS = ("Kernel", "dtype", "off", "custom", "torch", "custom over torch", "Of the limit")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=1.5, help="seconds for each row")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as out:
        results = ukbench.run(
            suite="stream", ukernels="off,custom", baselines=True, out=out, **options
        )
    if failed := [row for row in results.rows if row.status != "ok"]:
        sys.exit(f"{failed[0].case} {failed[0].variant} is {failed[0].status}: {failed[0].message}")
    print(f"| {' | '.join(HEADINGS)} |", "|---" * len(HEADINGS) + "|", sep="\n")
    ratios = []
    for _, group in itertools.groupby(results.rows, lambda row: row.case):
        rows = {row.variant: row for row in group}
        custom = rows["custom"]
        speedup = measured(ukbench.speedup(custom, over=rows["torch"]))
        rates = [format_figure(measured(rows[name].gbs)) for name in HEADINGS[2:5]]
        case = [custom.params["kernel"], custom.params["dtype"]]
        cells = [*case, *rates, format_speedup(speedup), format_share(measured(custom.roofline))]
        print(f"| {' | '.join(cells)} |")
        ratios.append(speedup.ratio)
    return int(min(ratios) < 1)


if __name__ == "__main__":
    sys.exit(main())
