"""Times all-MiniLM-L6-v2 at 128 tokens: `custom` against IREE, PyTorch and ONNX Runtime.

    .venv/bin/pip install transformers
    .venv/bin/python benchmarks/minilm.py

It downloads sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0). Exits 1 if a ratio is under its
goal. `ukbench run benchmarks/minilm.py:build` runs the same model. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
from typing import Any

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS, GOAL = 128, 1.3
TEXT = "A kernel that is fast and wrong is of no use, so every call is checked before it is timed. "


def build() -> tuple[Any, dict[str, Any]]:
    """A text that is a little shorter than the window, so that the mask hides some keys."""
    from transformers import AutoModel, AutoTokenizer

    options = {"padding": "max_length", "max_length": TOKENS, "return_tensors": "pt"}
    inputs = AutoTokenizer.from_pretrained(MODEL)(5 * TEXT, truncation=True, **options)
    return AutoModel.from_pretrained(MODEL), dict(inputs)


def main() -> int:
    from passing_run import measured

    import ukbench
    from ukbench.reports.terminal.rows import render
    from ukbench.results.formatting import format_speedup

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=10, help="seconds for each row")
    parser.add_argument("--loads", type=int, default=48, help="loads of each row, budget allowing")
    parser.add_argument("--threads", type=int)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as out:
        results = ukbench.run(f"{__file__}:build", baselines=True, tuning=False, out=out, **options)
    print(render(results))
    if results.exit_status():
        return 1
    rows = {row.variant: row for row in results.rows}
    peers = [name for name, row in rows.items() if name != "custom" and row.samples]
    speedups = {name: measured(ukbench.speedup(rows["custom"], over=rows[name])) for name in peers}
    for name, speedup in speedups.items():
        print(f"custom over {name}: {format_speedup(speedup)}")
    return int(min(speedups[name].ratio for name in ("off", "torch")) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
