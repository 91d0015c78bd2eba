"""What --resume keeps, and what it runs again."""

from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import SMALL, command
from ukbench.runner import evaluation

SQUARE = """!t = tensor<8xf32>
func.func @main(%a: !t) -> !t {
  %b = arith.mulf %a, %a : !t
  return %b : !t
}"""
OWN = "run own.mlir --input a.npy --expected b.npy --ukernels off --check-only"


@pytest.fixture
def checked(monkeypatch):
    """The ops of the cases that are checked from now on."""
    check_rows, seen = evaluation.check_rows, []

    def spy(group, *rest):
        seen.append(group[0].plan.job.case.op)
        return check_rows(group, *rest)

    monkeypatch.setattr(evaluation, "check_rows", spy)
    return seen


@pytest.mark.parametrize("name", [None, "note.txt", "ukernels/matmul.h", "../note.txt"])
def test_what_a_user_left_in_an_unfinished_row_stays(name, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    line = f"run {SMALL} --ukernels custom --check-only --out out"
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "check_rows", stop)
        assert command(line, capsys).status == 130
    (folder,) = Path("out/rows").glob("*/*")
    if name:
        (folder / name).write_text("mine")
    assert command(f"{line} --resume", capsys).status == 0
    (row,) = ukbench.load_results("out").rows
    assert Path("out", row.folder, "ukernels/matmul.h").read_text() != "mine"
    if name:
        assert (folder / name).resolve().read_text() == "mine"
    else:
        assert [*Path("out/rows").glob("*/*/module.vmfb")] == [folder / "module.vmfb"]


@pytest.mark.parametrize(
    ("edit", "out"),
    [
        (lambda: Path("own.mlir").write_text(SQUARE.replace("mulf", "addf")), "--out out"),
        (lambda: Path("own.mlir").write_text(SQUARE.replace("mulf", "addf")), ""),
        (lambda: np.save("a.npy", np.full(8, 4, np.float32)), "--out out"),
        (lambda: np.save("b.npy", np.full(8, 4, np.float32)), "--out out"),
    ],
)
def test_a_case_whose_files_changed_runs_again(edit, out, checked, capsys):
    Path("own.mlir").write_text(SQUARE)
    np.save("a.npy", np.full(8, 3, np.float32))
    np.save("b.npy", np.full(8, 9, np.float32))
    Path("tracked.toml").write_text(f'[suites.other]\ncases = ["{SMALL}"]\n')
    line = f"{OWN} --suite other {out}"
    assert command(line, capsys).status == 0
    command(f"{line} --resume", capsys)
    assert checked == ["matmul", "mlir"]
    edit()
    status, _, err = command(f"{line} --resume", capsys)
    assert (status, "runs again" in err, checked[2:]) == (1, True, ["mlir"])
    rows = ukbench.load_results("out" if out else "ukbench-results/latest").rows
    assert [row.status for row in rows] == ["ok", "wrong"]


def test_a_module_in_place_of_a_cases_own_is_watched_too(capsys):
    text = ukbench.parse_case(SMALL).workload.mlir()
    line = f"run {SMALL} --mlir own.mlir --ukernels off --check-only --out out --resume"
    for module, status in ((text, 0), (text.replace("constant 0.0", "constant 1.0"), 1)):
        Path("own.mlir").write_text(module)
        assert command(line, capsys).status == status


def test_a_new_known_failure_is_applied(capsys):
    line = f"run {SMALL} --ukernels off --check-only --out out --resume"
    assert command(line, capsys).status == 0
    Path("tracked.toml").write_text(f'[[known_failures]]\ncase = "{SMALL}"\nerror = "x"\n')
    assert command(line, capsys).status == 1
