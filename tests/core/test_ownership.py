"""No command replaces an input, or a file that is not its own unchanged output."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import ukbench
from support import QUICK, SMALL, command

STREAM = "stream kernel=copy size=64KiB dtype=f32"
# Each command, and a name for its output.
WRITERS = {
    f"bundle {SMALL} --ukernels off -o": "rows.ukb",
    "compile own.mlir --ukernels off -o": "own.vmfb",
    "export out --format superbench -o": "rates.jsonl",
    "report out --format html -o": "page",
    "report out --format markdown -o": "summary",
    "report out --format csv -o": "table",
    "report out --format junit -o": "tests",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    out = tmp_path_factory.mktemp("stored") / "out"
    ukbench.run(STREAM, ukernels="off", out=out, roofline=False, **QUICK)
    return out


@pytest.fixture(autouse=True)
def project(outside_the_checkout, stored):
    shutil.copytree(stored, "out")
    Path("own.mlir").write_text(ukbench.parse_case(SMALL).workload.mlir())
    Path("tracked.toml").write_text(f'[suites.default]\ncases = ["{SMALL}"]\n')


@pytest.fixture(params=["attributes", "no attributes"])
def any_file_system(request, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if request.param == "no attributes":
        monkeypatch.setattr(os, "setxattr", refuse)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, told, capsys):
    before = snapshot()
    status, _, err = command(line, capsys)
    assert (status, told in err, snapshot() == before) == (2, True, True), (line, err)


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_never_replaces_an_input_or_another_file(writer, capsys):
    Path("notes.txt").write_text("mine")
    Path("link").symlink_to("tracked.toml")
    os.link("own.mlir", "second-name")
    for name in ("tracked.toml", "out/results.json", "notes.txt", "link", "second-name"):
        assert_refused(f"{writer} {name}", "would overwrite", capsys)


def test_an_empty_input_is_an_input_too(capsys):
    Path("tracked.toml").write_text("")
    assert_refused(f"bundle {SMALL} -o tracked.toml", "an input", capsys)


@pytest.mark.parametrize(("writer", "name"), WRITERS.items())
def test_its_own_output_is_replaced_until_it_is_edited(writer, name, any_file_system, capsys):
    Path(name).touch()
    assert [command(f"{writer} {name}", capsys).status for _ in range(2)] == [0, 0]
    assert not list(Path().glob("*~"))
    with Path(name).open("ab") as file:
        file.write(b"mine")
    assert_refused(f"{writer} {name}", "has changed since", capsys)

    # A copy has no seal, like the output of the first release.
    Path("copy").write_bytes(content := Path(name).read_bytes())
    status, _, err = command(f"{writer} copy", capsys)
    assert (status, "copy.~1~" in err, Path("copy.~1~").read_bytes()) == (0, True, content)


def test_data_is_written_whole_or_not_at_all(any_file_system, capsys):
    line = f"data {SMALL} -o data"
    assert [command(f"{line} --seed {seed}", capsys).status for seed in (1, 2)] == [0, 0]
    Path("data/input1.bin").write_bytes(b"mine")
    assert_refused(line, "input1.bin, which has changed", capsys)
    Path("other").mkdir()
    Path("other/input0.bin").write_bytes(b"mine")
    assert_refused(f"data {SMALL} -o other", "would overwrite other/input0.bin", capsys)


def test_an_edited_comparison_is_kept(any_file_system):
    ukbench.compare("out", "out"), ukbench.compare("out", "out", threshold=6)
    assert not list(Path("out").glob("*~"))
    Path("out/comparison.json").write_text("mine")
    ukbench.compare("out", "out")
    assert Path("out/comparison.json.~1~").read_text() == "mine"


def test_a_run_does_not_move_what_it_reads(stored, capsys):
    for name in ("own.mlir", "tracked.toml"):
        shutil.copy(name, "out/rows")
    shutil.copytree(stored, "out/rows/base")
    for line in (
        "run out/rows/own.mlir --out out",
        f"run {SMALL} --mlir out/rows/own.mlir --out out",
        "run --matrix out/rows/tracked.toml --out out",
        "run --base out/rows/base --out out",
        "run --history out/rows/history --out out",
        "merge out/rows/base -o out",
    ):
        assert_refused(line, "choose another --out", capsys)


def test_a_real_folder_called_latest_stays_and_the_run_ends_as_usual(capsys):
    shutil.copytree("out", "ukbench-results/latest")
    before = snapshot()
    line = "run --ukernels off --check-only --reports --history history"
    status, out, err = command(line, capsys)
    assert (status, "Report:" in out, "is not a link" in err) == (0, True, True)
    assert any(Path("history").rglob("*.json"))
    assert before.items() <= snapshot().items()
