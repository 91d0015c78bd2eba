"""`run --base-ref`, in real git repositories."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, SMALL, command
from support.planted import planted_module
from ukbench.gate.findings import load_comparison

OTHER = "matmul M=16 N=16 K=16 dtype=f32"
FAST = "--loads 2 --loops 2 --check-runs 2 --gate-budget 0.01"


def git(line):
    words = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *shlex.split(line)]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add --all")
    git("commit --quiet --allow-empty --message change")


def track(*cases, more=""):
    Path("tracked.toml").write_text(
        f'[suites.default]\nvariants = ["off"]\ncases = {[*cases]}\n{more}'
    )


def squarings(times, size=96):
    lines = "".join(
        f"  %x{n + 1} = linalg.matmul ins(%x{n}, %b : !t, !t) outs(%zeros : !t) -> !t\n"
        for n in range(times)
    )
    return (
        f"!t = tensor<{size}x{size}xi32>\nfunc.func @main(%x0: !t, %b: !t) -> !t {{\n"
        f"  %zeros = arith.constant dense<0> : !t\n{lines}  return %x{times} : !t\n}}\n"
    )


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (tmp_path / "my repo/ops").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "my repo")
    git("init --quiet --initial-branch main")
    Path("ops/a.mlir").write_text(squarings(1))
    Path(".gitattributes").write_text("ops export-ignore\n")
    track("ops/a.mlir", SMALL)
    commit()


@pytest.fixture
def gate(tmp_path, capsys):
    def run(options="--threshold 900", ref="HEAD"):
        out = tmp_path / "out"
        outcome = command(f"run --base-ref {ref} --out {out} {FAST} {options}", capsys)
        results = ukbench.load_results(out)
        comparison = load_comparison(out, results.created)
        assert comparison, outcome.err
        return outcome, results, comparison

    return run


def outcomes(comparison):
    return {x.row.case.split()[1]: (x.outcome, x.method) for x in comparison.findings}


def test_an_uncommitted_slowdown_fails_and_nothing_else_is_timed(repository, gate, monkeypatch):
    Path("ops/a.mlir").write_text(squarings(12))
    files = {x: x.read_bytes() for x in Path().rglob("*") if x.is_file()}
    monkeypatch.chdir("ops")
    outcome, results, comparison = gate("--gate-budget 4")
    monkeypatch.chdir("..")
    assert outcome.status == 3
    assert outcomes(comparison) == {
        "file=ops/a.mlir": ("slower", "re-timed"),
        "M=24": ("same", "identical"),
    }
    assert [(row.status, row.timing) for row in results.rows] == [("ok", "measured"), ("ok", None)]
    assert comparison.base_commit == git("rev-parse HEAD")
    assert files == {x: x.read_bytes() for x in Path().rglob("*") if x.is_file()}
    summary = Path(results.folder, "report.md").read_text()
    assert summary.startswith("## ukbench: ❌ The gate fails: 1 row is slower.")
    assert re.search(r"`[\d.]+ [um]s → [\d.]+ [um]s`.*sources changed: ", summary)


def test_the_bases_matrix_decides_what_is_new_removed_and_replaced(repository, gate):
    track(SMALL, OTHER, more='configs = [{cpu = "generic"}]\n')
    Path("ops/a.mlir").unlink()
    outcome, _, comparison = gate()
    assert outcome.status == 0
    found = outcomes(comparison)
    assert (found["M=24"][1], found["M=16"][0]) == ("re-timed", "new")
    assert found["file=ops/a.mlir"][0] == "removed"


def test_a_new_shape_moves_no_case_out_of_its_shards_comparison(repository, gate):
    track("ops/a.mlir", SMALL, "matmul M=32 N=32 K=32")
    found = [outcomes(gate(f"--shard {index}/2")[2]) for index in (1, 2)]
    assert found == [
        {"file=ops/a.mlir": ("same", "identical"), "M=24": ("same", "identical")},
        {"M=32": ("new", None)},
    ]


def test_the_repair_of_a_file_that_the_base_cannot_read_passes(repository, gate):
    Path("ops/a.mlir").write_text("func.func @main(")
    commit()
    Path("ops/a.mlir").write_text(squarings(1))
    outcome, _, comparison = gate()
    assert (outcome.status, comparison.findings[0].message) == (
        0,
        "was compile-error, and is repaired",
    )


def test_a_file_named_by_its_whole_path_is_the_bases_and_untracked_data_is_shared(repository, gate):
    Path("x.bin").write_bytes(bytes(4 * 96 * 96))
    Path("ops/a.mlir").write_text(squarings(2))
    file = shlex.quote(str(Path("ops/a.mlir").absolute()))
    _, _, comparison = gate(f"{file} --input 96x96=@x.bin --ukernels off --threshold 900")
    assert [x.method for x in comparison.findings] == ["re-timed"]
    assert comparison.notes == ["x.bin is not in git, so both sides used it as it is now."]


def test_a_new_floor_is_applied_to_rows_that_did_not_change(repository, gate):
    track(SMALL, more="[[rules]]\nmin_percent_of_peak = 50\npeak_gflops = 1e6\n")
    assert gate()[0].status == 3
    commit()
    outcome, results, _ = gate()
    assert (outcome.status, results.rows[0].timing) == (0, None)


def test_a_base_that_fails_for_no_fault_of_a_file_is_no_repair(repository, gate, monkeypatch):
    monkeypatch.setattr("ukbench.gate.base_side.BARELY_TIMED", {"loads": -1})
    track(SMALL, OTHER, more='configs = [{}, {cpu = "generic"}]\n')
    commit()
    track(SMALL, OTHER, more="configs = [{}, {data_tiling = true}]\n")
    outcome, _, comparison = gate()
    assert (outcome.status, "--loads must be" in comparison.notes[0]) == (2, True)


def test_a_changed_row_that_is_only_checked_does_not_pass(repository, gate):
    Path("ops/a.mlir").write_text(squarings(2))
    assert gate("--check-only")[0].status == 2


def test_a_renamed_file_passes(repository, gate):
    git("mv ops/a.mlir ops/b.mlir")
    track("ops/b.mlir", SMALL)
    outcome, _, comparison = gate("-k mlir")
    assert (outcome.status, [*comparison.counts]) == (0, ["new", "removed"])


def test_a_module_in_place_of_a_cases_own_is_compared_and_an_untracked_object_is_named(
    repository, gate
):
    Path(".gitignore").write_text("*.o\n")
    Path("k.mlir").write_text(planted_module(SMALL))
    commit()
    outcome, _, comparison = gate(f"{SMALL} --mlir k.mlir --ukernels off")
    assert comparison.notes == ["planted.o is not in git, so a change in it cannot be seen."]
    assert "No slowdown is confirmed, but some code is not in git." in outcome.out
    Path("k.mlir").write_text(planted_module(SMALL, caller_owned=False))
    _, _, comparison = gate(f"{SMALL} --mlir k.mlir --ukernels off --threshold 900")
    assert [x.method for x in comparison.findings] == ["re-timed"]


@pytest.mark.parametrize("ref", ["origin/main", "HEAD~1", "hash"])
def test_a_shallow_clone_is_told_a_fetch_that_works(ref, repository, monkeypatch, capsys):
    ref = git("rev-parse HEAD") if ref == "hash" else ref
    git("checkout --quiet -b change")
    commit()
    git(f"clone --quiet --depth 1 {Path.cwd().as_uri()} ../shallow")
    monkeypatch.chdir("../shallow")
    line = f"run --base-ref {ref} -k M=24 --compile-only --out ../out"
    status, _, err = command(line, capsys)
    assert (status, Path("../out").exists()) == (2, False)
    git(err.partition("Fetch it with: git ")[2])
    assert "1 same" in command(line, capsys).out


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ("--base-ref HEAD", "must be run in a git checkout"),
        ("--base-ref HEAD --base .", "exclude each other"),
        ("--base-ref HEAD --threshold 0", "--threshold must be"),
        ("--base-ref HEAD --gate-budget nan", "--gate-budget must be"),
        ("--time-unchanged", "for a run with --base-ref"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, told, capsys):
    status, _, err = command(f"run {SMALL} --out out {options}", capsys)
    assert (status, told in err, Path("out").exists()) == (2, True, False), err


@pytest.mark.full
def test_a_model_imports_its_package_as_it_was(repository, gate, monkeypatch):
    Path("src").mkdir()
    Path("src/depth.py").write_text("LAYERS = 1\n")
    Path("model.py").write_text(
        "import depth, torch\n\ndef build():\n"
        "    layers = [torch.nn.Linear(8, 8) for _ in range(depth.LAYERS)]\n"
        "    return torch.nn.Sequential(*layers), (torch.ones(2, 8),)\n"
    )
    commit()
    monkeypatch.setenv("PYTHONPATH", str(Path("src").absolute()))
    monkeypatch.syspath_prepend("src")
    options = "model.py --ukernels off --no-dispatches --threshold 900"
    assert [x.method for x in gate(options)[2].findings] == ["identical"]
    Path("src/depth.py").write_text("LAYERS = 22\n")
    assert [x.method for x in gate(options)[2].findings] == ["re-timed"]


def test_in_ukbenchs_own_repository_the_base_has_its_own_kernels(repository, gate):
    for name in ("pipeline", "mlir", "ukernels"):
        shutil.copytree(CHECKOUT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "pyproject.toml", ".")
    for kernel in Path("ukernels/cpu").glob("matmul_*.c"):
        kernel.write_text(f'{kernel.read_text()}\n__asm__(".text\\nnop");\n')
    commit()
    _, _, comparison = gate(f"{SMALL} --ukernels off,custom --threshold 900")
    found = {x.row.variant: x for x in comparison.findings}
    assert (found["off"].method, found["custom"].method) == ("identical", "re-timed")
    assert "matmul_" in found["custom"].differences[0]
