"""Prints, as CSV, how much faster ukbench's matmul ukernel is than IREE's code at each M.

Usage: python examples/sweep.py M...
"""

import csv
import sys

import ukbench


def main(sizes: list[str]) -> int:
    cases = [f"matmul M={m} N=256 K=256" for m in sizes]
    results = ukbench.run(cases, ukernels="off,custom", budget=0.2, roofline=False)

    table = csv.writer(sys.stdout)
    table.writerow(["M", "time_us", "speedup", "low", "high", "ukernel"])
    for row in results.rows:
        if row.status != "ok":
            # A row that fails raises no exception, and has no time.
            print(f"{row.case}, {row.variant}: {row.status}: {row.message}", file=sys.stderr)
        elif row.variant == "custom" and row.speedup and row.speedup.interval:
            figures = (row.time_us, row.speedup.ratio, *row.speedup.interval)
            table.writerow([row.params["M"], *(f"{x:.2f}" for x in figures), *row.ukernels_used])
    return results.exit_status()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
