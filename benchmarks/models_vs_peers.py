"""Times public models, exported to ONNX, against ONNX Runtime and OpenVINO, untuned.

    .venv/bin/pip install transformers
    .venv/bin/python benchmarks/models_vs_peers.py FOLDER [NAME...] [--ukernels off,custom]

It downloads the models that public_models.py names, and keeps their exports in FOLDER. Run nothing
else meanwhile.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from passing_run import measured, rows_by_case

import ukbench
from ukbench.results.formatting import format_speedup, format_time
from ukbench.workloads.imported import escape

NAMES = ("minilm", "vit", "whisper", "resnet", "mobilenet", "smollm")
PEERS = ("onnxruntime", "openvino")


def race(file: Path, variants: str) -> float:
    """Prints a line of the table, and returns the speed-up over the faster peer."""
    options = {"budget": 6, "loads": 8, "check_runs": 2, "roofline": False, "dispatches": False}
    (group,) = rows_by_case(f"onnx file={escape(str(file))}", ukernels=variants, **options)
    rows = {row.variant: row for row in group}
    if missing := {*PEERS} - rows.keys():
        sys.exit(f"{missing.pop()} is one of the peers; `make test` installs it")
    custom = rows.pop("custom")
    speedups = {name: measured(ukbench.speedup(custom, over=row)) for name, row in rows.items()}
    cells = [file.stem, format_time(measured(custom.time_us))]
    cells += [f"{name} {format_speedup(speedup)}" for name, speedup in speedups.items()]
    print(f"| {' | '.join(cells)} | {measured(custom.build).compile_s:.0f} s |", flush=True)
    return min(speedups[name].ratio for name in PEERS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--ukernels", default="custom")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    files = [given.folder / f"{name}.onnx" for name in given.names]
    for file in (file for file in files if not file.exists()):
        # In a process of its own, so that none of PyTorch's threads is left.
        subprocess.run(
            [sys.executable, Path(__file__).with_name("public_models.py"), file], check=True
        )
    ratios = [race(file, given.ukernels) for file in files]
    print(f"mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
