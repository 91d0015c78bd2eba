import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support import CHECKOUT, SMALL

SOURCES = ("pipeline", "mlir", "ukernels", "build_tools/ci")


def test_the_wheel_holds_everything_and_runs_outside_the_checkout():
    for name in SOURCES:
        shutil.copytree(
            CHECKOUT / name, Path("source", name), ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, "source")
    wanted = {
        f"ukbench/{path.relative_to('source')}".replace("pipeline/", "")
        for name in SOURCES
        for path in Path("source", name).rglob("*")
        if path.is_file()
    }
    build = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "./source"]
    subprocess.run([sys.executable, "-m", "pip", *build], check=True)
    with zipfile.ZipFile(next(Path().glob("ukbench-*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
        wheel.extractall("site")
    shutil.rmtree("source")
    program = f"""
import sys, ukbench, ukbench.core.assets
print(ukbench.core.assets.UKERNELS)
results = ukbench.run({SMALL!r}, ukernels="custom", check_only=True, rebuild=True)
heavy = {{"torch", "iree.compiler"}} & set(sys.modules)
print(results.rows[0].status, len(ukbench.list_jobs()), heavy)
"""
    environment = {**os.environ, "PYTHONPATH": str(Path("site").absolute())}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.splitlines() == [str(Path("site/ukbench/ukernels").absolute()), "ok 36 set()"]
