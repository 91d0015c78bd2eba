"""Checks the files that iree-run-module wrote against a row's kept data, for reproduce.sh.

The tool itself compares complex and 8-bit floats only exactly, and has one threshold for a type.
"""

import sys
from pathlib import Path

from ..verify.checking import Checker
from ..verify.datasets import map_tensor
from .kept import load_kept


def main(data: Path) -> int:
    dataset, signature = load_kept(data, "given", 0)
    outputs = [map_tensor(Path(f"output{i}.bin"), x) for i, x in enumerate(signature.results)]
    mismatch = Checker(dataset, len(outputs)).check(outputs).mismatch
    print(f"[FAILED] {mismatch}" if mismatch else "[SUCCESS] every result is within its bound")
    return int(bool(mismatch))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
