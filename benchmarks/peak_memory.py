"""Measures the peak memory of whole runs, and prints the tables in docs/figures.md.

    .venv/bin/python benchmarks/peak_memory.py [-k WORDS]

Attention at growing lengths, then each case of the `graphs` suite. A run covers every variant and
baseline, the reference and the compilers. Exits 1 if one passes 8 GiB.
"""

import argparse
import sys
import tempfile

from watched_run import watched_run

import ukbench

LIMIT_GIB = 8
LENGTHS = "attention H=4 S=2048,4096,8192,16384 D=64 causal=true"
# Further calls and loads add no memory.
_BRIEFLY = ("--baselines", "--check-runs=2", "--loads=1", "--loops=1", "--warmup=0")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases whose id holds all these words")
    jobs = ukbench.list_jobs(LENGTHS) + ukbench.list_jobs(suite="graphs")
    chosen = ukbench.list_jobs([job.case for job in jobs], keyword=parser.parse_args().k)
    print("| Case | Peak memory | Slowest compile |", "|---|---|---|", sep="\n")
    peaks = []
    for case in dict.fromkeys(job.case for job in chosen):
        with tempfile.TemporaryDirectory() as out:
            peaks.append(watched_run([case.id, *_BRIEFLY, f"--out={out}"]).peak_gib)
            rows = ukbench.load_results(out).rows
        compile_s = max(row.build.compile_s for row in rows if row.build)
        print(f"| `{case}` | {peaks[-1]:.2f} GiB | {compile_s:.0f} s |", flush=True)
    return 0 if max(peaks) < LIMIT_GIB else 1


if __name__ == "__main__":
    sys.exit(main())
