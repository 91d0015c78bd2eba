#!/usr/bin/env python3
"""Runs iree-amd-aie's tests, with the options of its script of the same path.

Without ukbench installed, it first runs `make setup-ci`.
"""

import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve()


def main() -> None:
    runpy.run_path(str(SCRIPT.parents[1] / "bootstrap.py"))["restart_if_needed"](SCRIPT)

    from ukbench.cli.amd_aie import upstream_command
    from ukbench.cli.app import run_command

    run_command(upstream_command, SCRIPT.name, sys.argv[1:], {})


if __name__ == "__main__":
    main()
