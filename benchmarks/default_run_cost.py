"""Measures what the default suite costs with an empty cache, and then with a full one.

.venv/bin/python benchmarks/default_run_cost.py
"""

import tempfile

from watched_run import watched_run

import ukbench


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("empty", "full"):
            out = f"{folder}/{cache}"
            cost = watched_run([f"--cache-dir={folder}/cache", f"--out={out}"])
            rows = ukbench.load_results(out).rows
            compiled = sum(not row.build.cached for row in rows if row.build)
            print(
                f"{cache} cache: {cost.seconds:.0f} s, {cost.peak_gib:.2f} GiB at the peak, "
                f"{compiled} of {len(rows)} rows compiled"
            )


if __name__ == "__main__":
    main()
