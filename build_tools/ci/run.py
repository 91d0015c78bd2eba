#!/usr/bin/env python3
"""The CPU comparison for CI: runs the `ci` suite, checks every target against the reference, and
writes the reports. With --base-ref it also runs the gate, and with --history it adds to a history.

Takes the options of `ukbench run`, or with --target_device those of cpu_comparison/run.py.
Without ukbench installed, it first runs `make setup-ci`.
"""

import contextlib
import importlib.util
import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).resolve()


def main() -> None:
    arguments = sys.argv[1:]
    runpy.run_path(str(SCRIPT.with_name("bootstrap.py")))["restart_if_needed"](SCRIPT)

    from ukbench.cli.amd_aie import is_upstream_line, upstream_command
    from ukbench.cli.app import main as ukbench_main
    from ukbench.cli.app import run_command
    from ukbench.core.errors import UsageError
    from ukbench.matrix.tracked import find_own_matrix, load_matrix

    own = SCRIPT.with_name("tracked.toml")
    if is_upstream_line(arguments):
        run_command(upstream_command, SCRIPT.name, arguments, {})
    matrix = find_own_matrix() or own
    defaults = {"suite": ["ci"], "require_targets": True, "reports": True, "matrix": matrix}
    # If the matrix is bad, the run will say so.
    with contextlib.suppress(UsageError):
        is_named = any(word.partition("=")[0] == "--matrix" for word in arguments)
        if not is_named and "ci" not in map(str.lower, load_matrix(matrix).suites):
            defaults["suite"] = ["default"]
    if importlib.util.find_spec("ascendnpuir") is None:
        # An install without the extra still passes. Its Ascend rows say that they did not run.
        defaults["optional_targets"] = "a2a3-sim,a5-sim"
    ukbench_main(["run", *arguments], defaults={"run": defaults})


if __name__ == "__main__":
    main()
