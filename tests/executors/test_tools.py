"""--iree-dir, on the wheels of another IREE release. `make test` installs them."""

import os
import shutil
from pathlib import Path

import pytest

import ukbench
from support import (
    OTHER_IREE,
    OTHER_VENV,
    QUICK,
    SMALL,
    check,
    check_module,
    reproduce,
    stand_in_toolchain,
)
from support.planted import planted_module
from ukbench.toolchain.iree import bundled_toolchain


def test_every_variant_is_checked_and_timed_on_another_release():
    case = "matmul B=2 M=40 N=20 K=36 dtype=bf16 transpose_b=true bias=row out=bf16"
    results = ukbench.run(case, out="out", iree_dir=OTHER_VENV, check_runs=2, **QUICK)
    assert results.tools["iree-compile"].startswith("3.12.")
    assert "iree-base-runtime" not in results.tools
    for row in results.rows:
        assert (row.status, row.timing, row.host_total_us) == ("ok", "measured", None), row.message
        assert [*map(len, row.samples.device_us)] == [2, 2]
        assert bool(row.ukernels_used) == (row.variant != "off")
    assert results.rows[2].speedup.loads == 2
    assert reproduce(results.rows[2]).returncode == 0


@pytest.mark.parametrize(
    ("store", "status", "told"),
    [
        ("if (m) c[m * N + n] = sum", "wrong", "20 are NaN"),
        ("*(volatile float *)8 = sum", "run-error", "killed by SIGSEGV"),
    ],
)
def test_faults_show_through_the_tools(store, status, told):
    row = check_module(planted_module(SMALL, store=store), iree_dir=OTHER_IREE, check_runs=2)
    assert (row.status, told in row.message) == (status, True), row.message


def test_a_missing_runtime_is_unavailable(tmp_path):
    iree = stand_in_toolchain(tmp_path / "iree")
    (iree / "iree-run-module").unlink()
    row = check(ukernels="off", iree_dir=iree)["off"]
    assert (row.status, "iree-run-module is missing" in row.message) == ("unavailable", True)


def test_a_tool_that_writes_nothing_does_not_pass(tmp_path):
    iree = stand_in_toolchain(tmp_path / "iree", benchmark_module="exit 0")
    row = check(ukernels="off", iree_dir=iree, check_only=False, check_runs=2)["off"]
    assert (row.status, row.time_us) == ("run-error", None)


def test_a_compiler_and_a_temporary_folder_with_spaces_in_their_paths(monkeypatch):
    folder, real = Path("mé build").absolute(), bundled_toolchain().compiler.parent
    (folder / "t mp").mkdir(parents=True)
    for path in real.iterdir():
        # The compiler looks for its linker beside its own, resolved path.
        (shutil.copy if path.name == "iree-compile" else os.symlink)(path, folder / path.name)
    for name in ("iree-run-module", "iree-benchmark-module"):
        (folder / name).symlink_to(bundled_toolchain().tool(name))
    monkeypatch.setenv("TMPDIR", str(folder / "t mp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    row = check(ukernels="custom", iree_dir=folder, check_runs=2)["custom"]
    assert row.status == "ok", row.message
    assert reproduce(row).returncode == 0
