import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ukbench
from support import CHECKOUT, SMALL, TOOLS, check, command, reproduce

MODULE = ukbench.parse_case(SMALL).workload.mlir()


@pytest.mark.roofline
def test_a_run_prints_its_table_and_writes_its_results(capsys):
    status, out, err = command(f"run {SMALL} --loads 3 --loops 2", capsys)
    assert (status, "[1/1]" in err) == (0, True)
    times, interval = (
        r"([\d.]+ .?s +){2}[\d.]+ +[\d.e-]+% \w+",
        r"[\d.]+x \(([\d.]+ to [\d.]+|too few loads)\)",
    )
    assert re.search(rf"^  off +{times} +ok \(binary\) +none \(no data tiling\)$", out, re.M)
    assert re.search(rf"^  builtin +{times} +{interval} +ok \(binary\) +mmt4d_", out, re.M)
    assert re.search(rf"^  custom +{times} +{interval} +ok \(binary\) +matmul_", out, re.M)
    folder = Path("ukbench-results/latest")
    stored = json.loads((folder / "results.json").read_text())
    assert (stored["format"], stored["complete"]) == (1, True)
    row = stored["rows"][2]
    fixed = {
        "case": SMALL,
        "op": "matmul",
        "params": {"M": 24, "N": 20, "K": 36, "dtype": "f32"},
        "target": "cpu",
        "variant": "custom",
        "runtime": "prebuilt",
        "threads": len(stored["machine"]["cpus_used"]),
        "cache": "warm",
        "config": {},
        "status": "ok",
        "message": "",
        "checked": "binary",
        "timing": "measured",
    }
    assert {name: row[name] for name in fixed} == fixed
    assert min(row["time_us"], row["host_total_us"]) > 0
    binary = (folder / row["folder"] / "module.vmfb").read_bytes()
    assert hashlib.sha256(binary).hexdigest() == row["build"]["binary_sha256"]
    assert row["ukernels_used"][0].encode() in binary


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("run matmul M=8 N=8 K=8 dtype=bf61", "Did you mean 'bf16'"),
        ("run --suite smok", "Did you mean 'smoke'"),
        ("run -k nothing", "tracked.toml matches -k"),
        ("list -k M=16", "try --suite llm"),
        ("run --target cpuu", "Did you mean 'cpu'"),
        ("run --ukernels of", "Did you mean 'off'"),
        ("run --config data_tilling=0", "Did you mean 'data_tiling'"),
        ("run --config cpu", "NAME=VALUE"),
        ("run --compile-flag O3", "'O3' is not a flag"),
        ("run --threads 0", "--threads 0"),
        ("run --threads 999", "--threads 999"),
        ("run --loops 0", "--loops must be"),
        ("run --budget nan", "--budget must be"),
        ("run --check-only --compile-only", "exclude each other"),
        ("run --matrix missing.toml", "cannot read missing.toml"),
        ("run --iree-dir .", "no iree-compile in"),
        ("run --mlir good.mlir", "12 are selected"),
        (f"run {SMALL} --mlir missing.mlir", "cannot read missing.mlir"),
        (f"run {SMALL} --mlir broken.mlir", "broken.mlir:9: custom op 'linalg.matmull' is unknown"),
        (f"run {SMALL} --mlir renamed.mlir", "no function @main; it has: other"),
        ("run matmul M=24 N=20 K=37 --mlir good.mlir", "the case needs (tensor<24x37xf32>"),
        (f"run {SMALL} --out good.mlir", "cannot write to good.mlir"),
        ("compile broken.mlir -o out.vmfb", "broken.mlir:9"),
        ("compile good.mlir -o good.mlir", "would overwrite"),
        ("compile good.mlir -o missing/out.vmfb", "folder does not exist"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(line, told, capsys):
    Path("good.mlir").write_text(MODULE)
    Path("broken.mlir").write_text(MODULE.replace("matmul", "matmull"))
    Path("renamed.mlir").write_text(MODULE.replace("@main", "@other"))
    status, out, err = command(line, capsys)
    assert (status, out) == (2, "")
    assert told in err
    assert len(list(Path().iterdir())) == 3


def test_a_case_too_big_for_memory_is_refused_with_its_size(capsys):
    huge = "matmul M=1000000 N=1000000 K=1000000"
    status, _, err = command(f"run {huge} --out out", capsys)
    assert (status, "needs about 59,604.9 GiB of memory" in err) == (2, True)
    assert [row.status for row in ukbench.load_results("out").rows] == ["unavailable"] * 3
    assert not Path("out/rows").exists()
    line = f"run {huge} {SMALL} --ukernels off --check-only"
    assert command(line, capsys).status == 0
    assert command(f"{line} --require-targets", capsys).status == 2


def test_list_prints_ids_that_run_takes(capsys):
    ids = command("list --suite ci", capsys).out.splitlines()
    assert [ukbench.parse_case(each).id for each in ids] == ids
    assert "  cpu builtin cpu=generic\n" in command("list --rows --config cpu=generic", capsys).out
    assert re.search(r"^default +12 cases", command("list --suites", capsys).out, re.M)


def test_a_module_as_people_save_it(capsys):
    name = "it's é $(kernel).mlir"
    Path(name).write_bytes(f"// é\n{MODULE}".replace("\n", "\r\n").encode("utf-8-sig"))
    row = check(mlir=name, ukernels="custom", out="a b'c")["custom"]
    assert (row.status, row.config, row.outputs) == ("ok", {"mlir": name}, "caller-owned")
    assert reproduce(row, "a b'c").returncode == 0
    Path("plain.mlir").write_text(MODULE)
    subprocess.run(
        [TOOLS / "iree-opt", "plain.mlir", "--emit-bytecode", "-o", "m.mlirbc"], check=True
    )
    status, out, _ = command("compile m.mlirbc -o m.vmfb", capsys)
    assert (status, row.ukernels_used[0] in out) == (0, True)


def test_compile_fails_with_the_compilers_words(capsys):
    Path("good.mlir").write_text(MODULE)
    status, _, err = command("compile good.mlir -o m.vmfb --compile-flag=--no-such-flag", capsys)
    assert (status, "--no-such-flag" in err, Path("m.vmfb").exists()) == (1, True, False)


def test_a_reproducer_rebuilds_the_same_binary_and_regenerates_its_data():
    row = check("matmul M=37 N=21 K=45 dtype=bf16", ukernels="custom", seed=3)["custom"]
    folder = Path("out", row.folder)
    kept = (folder.parent / "data-real-3/input0.bin").read_bytes()
    shutil.rmtree(folder.parent / "data-real-3")
    finished = reproduce(row)
    assert (finished.returncode, "[SUCCESS]" in finished.stdout) == (0, True), finished.stderr
    assert (folder.parent / "data-real-3/input0.bin").read_bytes() == kept
    assert (folder / "rebuilt.vmfb").read_bytes() == (folder / "module.vmfb").read_bytes()


def test_bf16_bits_survive_both_ways():
    """https://github.com/iree-org/iree/issues/22423"""
    row = check("matmul M=2 N=2 K=2 dtype=bf16 out=bf16", ukernels="custom")["custom"]
    assert (row.status, reproduce(row).returncode) == ("ok", 0)
    values = np.array([[1.0078125, -1.0078125], [-3.5, 2**-100]], ml_dtypes.bfloat16)
    Path("a.bin").write_bytes(values.tobytes())
    Path("b.bin").write_bytes(np.eye(2, dtype=ml_dtypes.bfloat16).tobytes())
    files = [f"--input=2x2xbf16=@{name}.bin" for name in "abb"] + ["--output=@c.bin"]
    module = [f"--module=out/{row.folder}/module.vmfb", "--function=main", "--device=local-task"]
    subprocess.run([TOOLS / "iree-run-module", *module, *files], check=True)
    assert Path("c.bin").read_bytes() == values.tobytes()


def test_later_runs_in_a_folder_lose_nothing():
    edited = Path(check(ukernels="off")["off"].folder, "source.mlir")
    ("out" / edited).write_text(f"// mine\n{MODULE}")
    with pytest.raises(ukbench.UsageError, match="choose another --out"):
        check(mlir="out" / edited)
    check(ukernels="builtin")
    check(ukernels="off")
    assert [ukbench.load_results(f"out/earlier/{n}").rows[0].variant for n in (1, 2)] == [
        "off",
        "builtin",
    ]
    assert ("out/earlier/1" / edited).read_text().startswith("// mine")


def test_an_edit_to_a_rows_c_is_rebuilt_or_refused_but_never_ignored():
    stock = check(ukernels="custom", out="stock")["custom"]
    folder = Path("stock", stock.folder)
    header = folder / "ukernels/vector.h"
    header.write_text(header.read_text().replace("sum += a * b", "sum -= a * b"))
    options = {"mlir": folder / "lowered.mlir", "ukernels": "off"}
    with pytest.raises(ukbench.UsageError, match=r"vector\.h has changed"):
        check(**options)
    assert "[FAILED]" in reproduce(stock, "stock").stdout
    row = check(**options)["off"]
    assert row.status == "wrong"
    shutil.rmtree("stock")
    assert "[FAILED]" in reproduce(row).stdout


def test_compile_leaves_dumps_in_the_current_folder():
    Path("good.mlir").write_text(MODULE)
    flags = "--dump-compilation-phases-to=phases --iree-opt-level=O1"
    ukbench.compile_mlir("good.mlir", "m.vmfb", ukernels="off", compile_flags=flags)
    assert list(Path("phases").glob("*.flow.mlir"))


def test_the_api_takes_one_case_and_refuses_none():
    case = ukbench.parse_case(SMALL)
    assert {job.case for job in ukbench.list_jobs(case)} == {case}
    assert ukbench.add_cases(case).added == [case]
    with pytest.raises(ukbench.UsageError, match="no cases"):
        ukbench.list_jobs([])


def test_doctor_runs_each_variant(capsys):
    status, out, _ = command("doctor", capsys)
    assert status == 0
    assert re.search(r"iree-compile +3\.14", out)
    assert re.search(r"cpu custom +ok ukbench_matmul", out)


@pytest.mark.full
def test_the_ci_script_runs_the_ci_suite():
    script = [sys.executable, CHECKOUT / "build_tools/ci/run.py"]
    subprocess.run([*script, "-k", "M=128", "--check-only", "--out", "out"], check=True)
    assert [row.status for row in ukbench.load_results("out").rows] == ["ok"] * 3
    subprocess.run([*script, SMALL, "--compile-only", "--out", "out"], check=True)
    assert {row.case for row in ukbench.load_results("out").rows} == {SMALL}
    too_big = "matmul M=1000000 N=1000000 K=128"
    one_missing = [*script, too_big, "--suite=smoke", "-k", "K=128", "--check-only"]
    assert subprocess.run(one_missing, check=False).returncode == 2
