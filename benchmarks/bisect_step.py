"""Plants a slowdown among 64 commits of a kernel, and counts how often `bisect` finds it.

    .venv/bin/python benchmarks/bisect_step.py [TRIALS] [PERCENT]

The kernel is examples/tile.c. Each commit moves its code, so that no two binaries are the same, and
from the planted one on it repeats a share of its tiles' steps. Run nothing else meanwhile.
"""

import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ukbench

COMMITS, CASE = 64, "matmul M=384 N=512 K=512"
TILE = (Path(__file__).parents[1] / "examples/tile.c").read_text()
WRAPPER = """
void uk_tile(float *out, const float *lhs, const float *rhs, int k1, int accumulate) {{
  __asm__ volatile(".rept {commit}\\nnop\\n.endr");
  vector_t wasted[UK_M0][VECTORS];
  tile((float *)wasted, lhs, rhs, k1 * {percent} / 100, 0);
  __asm__ volatile("" : : "r"(wasted) : "memory");
  tile(out, lhs, rhs, k1, accumulate);
}}
"""


def git(*arguments: str) -> str:
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def trial(planted: int, percent: int) -> tuple[bool, float, float]:
    """Whether it was found, the seconds that took, and the slowdown that it measured."""
    git("init", "--quiet")
    commits = []
    for commit in range(COMMITS + 1):
        wrapper = WRAPPER.format(commit=commit, percent=percent * (commit >= planted))
        Path("mine.c").write_text(TILE.replace("void uk_tile", "static void tile") + wrapper)
        git("add", "mine.c")
        git("commit", "--quiet", "--no-gpg-sign", f"--message=Commit {commit}")
        commits.append(git("rev-parse", "HEAD"))
    began, ends = time.monotonic(), (commits[0], commits[-1])
    try:
        found = ukbench.bisect(*ends, CASE, kernels="mine.c", ukernels="mine", cache_dir="../cache")
    except ukbench.UsageError as error:
        print(error)
        return False, time.monotonic() - began, 0
    is_right = (found.outcome, found.first_bad) == ("found", commits[planted])
    return is_right, time.monotonic() - began, found.whole.percent if found.whole else 0


def main(trials: int = 20, percent: int = 13) -> None:
    """Packing and the launch do not grow, so 13% more steps make a call about 10% slower."""
    outcomes = []
    for planted in random.Random(0).choices(range(1, COMMITS + 1), k=trials):
        with tempfile.TemporaryDirectory() as folder:
            (repository := Path(folder, "repository")).mkdir()
            with contextlib.chdir(repository):
                outcomes.append(trial(planted, percent))
        is_right, seconds, step = outcomes[-1]
        print(
            f"{planted}: {'found' if is_right else 'missed'}, {seconds:.0f} s, {step:+.1f}%",
            flush=True,
        )
    hits, times, steps = zip(*outcomes, strict=True)
    print(
        f"found {sum(hits)} of {trials}, in {statistics.median(times):.0f} s "
        f"(at most {max(times):.0f}); the median step was {statistics.median(steps):.1f}%"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
