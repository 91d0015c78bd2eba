"""The op and the target of docs/extending.md work, with only the edits that it names."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ukbench
from support import CHECKOUT

PAGE = (CHECKOUT / "docs/extending.md").read_text()


def register(file, import_line, registry, entry):
    head, found, tail = Path(file).read_text().partition(registry)
    assert found
    Path(file).write_text(f"{head}{import_line}\n{found}{tail.replace('= (', f'= ({entry},', 1)}")


def test_the_examples_run():
    for name in ("pipeline", "mlir", "ukernels", "build_tools/ci"):
        shutil.copytree(CHECKOUT / name, name)
    Path("ukbench").symlink_to("pipeline")
    files = re.findall(r"^\*\*\d\. [^`]*\*\* in `([^`]+)`.*?^```\w+\n(.*?)^```", PAGE, re.M | re.S)
    assert len(files) == 3
    for name, code in files:
        Path(name).write_text(code)
    register("pipeline/workloads/__init__.py", "from .rowdot import RowDot", "_KINDS", "RowDot")
    register("pipeline/targets/__init__.py", "from .vmvx import VmvxTarget", "_ALL", "VmvxTarget()")
    lines = re.findall(r"^ukbench (run .*)", PAGE, re.M)
    rows = []
    for line in lines:
        command = [sys.executable, "-m", *f"ukbench {line} --out out --no-roofline".split()]
        environment = {**os.environ, "PYTHONPATH": str(Path.cwd())}
        subprocess.run([*command, "--ukernels=off", "--loads=2"], env=environment, check=True)
        rows += ukbench.load_results("out").rows
    assert [(x.op, x.target, x.status, x.timing) for x in rows] == [
        ("rowdot", "cpu", "ok", "measured"),
        ("matmul", "vmvx", "ok", "measured"),
    ]
