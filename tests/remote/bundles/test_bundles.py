import importlib.metadata
import io
import json
import random
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import ukbench
from support import OTHER_IREE, SMALL, command, reproduce
from ukbench.remote.bundles.archive import pack, unpack
from ukbench.targets.cpu.linux_features import listed_features

MODULE = """!t = tensor<16x16xf32>
func.func @square(%a: !t, %c: !t) -> !t {
  %d = linalg.matmul ins(%a, %a : !t, !t) outs(%c : !t) -> !t
  return %d : !t
}"""


@pytest.fixture
def bundle():
    assert ukbench.bundle(SMALL, ukernels="off,custom", output="a b.ukb").exit_status() == 0
    return Path("a b.ukb")


def edit_manifest(bundle, change):
    (folder := Path("edited")).mkdir()
    with bundle.open("rb") as file:
        unpack(file, "it", folder)
    manifest = json.loads((folder / "bundle.json").read_text())
    change(manifest)
    (folder / "bundle.json").write_text(json.dumps(manifest))
    with bundle.open("wb") as file:
        pack(folder, file)


def without_compilers(*arguments):
    """ukbench's command, where the packages of both compilers are missing."""
    site, packages = Path("site").absolute(), Path(sysconfig.get_path("purelib"))
    if not site.exists():
        (site / "iree").mkdir(parents=True)
        for path in (*packages.iterdir(), *packages.glob("iree/*runtime*")):
            if (
                not path.name.startswith(("iree_base_compiler", "ziglang", "torch"))
                and path.name != "iree"
            ):
                (site / path.relative_to(packages)).symlink_to(path)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "light"], check=True)
        (own,) = Path("light").glob("lib/*/site-packages")
        own.rmdir()
        own.symlink_to(site)
    line = ["light/bin/python", "-m", "ukbench", *arguments]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_it_runs_where_no_compiler_is_installed_and_its_results_are_like_any():
    Path("own.mlir").write_text(MODULE)
    cases = ["own.mlir", "matmul M=256 N=256 K=256 dtype=bf16"]
    built = ukbench.bundle(cases, target="cpu,npu1-sim", ukernels="on", output="a.ukb")
    assert Path("a.ukb").stat().st_size < 300_000
    Path("own.mlir").unlink()
    assert "can only run bundles" in without_compilers("run", *SMALL.split()).stderr
    finished = without_compilers(
        "run", "a.ukb", "--loads=2", "--baselines", "--reports", "--out=out"
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    results = ukbench.load_results("out")
    assert [(x.variant, x.status, x.timing) for x in results.rows] == [
        ("custom", "ok", "measured"),
        ("builtin", "unsupported", None),
        ("custom", "ok", "measured"),
        ("numpy", "ok", "measured"),
        ("builtin", "ok", "modelled"),
    ]
    assert results.tools["iree-compile"] == built.tools["iree-compile"]
    assert results.rows[2].build == built.rows[2].build
    repeated = reproduce(results.rows[2])
    assert repeated.returncode == 0, repeated.stderr
    assert "There is no iree-compile here" in repeated.stderr
    assert without_compilers("history", "add", "out").returncode == 0
    assert without_compilers("compare", "out", "out").returncode == 0


def test_another_cpus_code_is_refused_with_and_without_a_compiler(bundle, capsys):
    def change(manifest):
        for entry in manifest["entries"]:
            entry["artifact"]["build"]["device"]["features"] += " xop"
            entry["artifact"]["build"]["host_cpu"] = "another"

    edit_manifest(bundle, change)
    light = without_compilers("run", bundle)
    status, _, err = command(["run", str(bundle)], capsys)
    assert (status, light.returncode) == (2, 2)
    assert all("cannot run here" in text and "xop" in text for text in (err, light.stderr))
    assert not Path("ukbench-results").exists()


def test_linux_names_a_feature_its_own_way():
    flags = ["pni", "sse4_1", "avx512_vnni", "abm", "amx_bf16"]
    wanted = {"sse3", "sse4.1", "avx512vnni", "lzcnt", "amx-bf16"}
    assert listed_features({*wanted, "avxvnni", "avx512bf16"}, flags) == wanted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.update(runtime="3.1.0"), "built for IREE runtime 3.1.0"),
        (lambda x: x.update(format=2), "has format 2"),
        (lambda x: x["entries"][0].update(folder="../.."), "outside its folder"),
        (lambda x: x["entries"][0].update(folder="rows/none"), "lacks the folder"),
        (lambda x: x["entries"][0].update(variant="../../x"), "unknown variant"),
        (lambda x: x["entries"][0].update(config={"form": "../../x"}), "form"),
        (lambda x: x["entries"][0].update(op="fft"), "unknown op"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(bundle, change, message):
    edit_manifest(bundle, change)
    with pytest.raises(ukbench.UsageError, match=message):
        ukbench.run(bundle, out="out")
    assert not Path("out").exists()


def test_any_damage_is_refused_or_changes_nothing(bundle):
    def files(content, name):
        Path(name).mkdir()
        unpack(io.BytesIO(content), "it", Path(name))
        return {x.relative_to(name): x.read_bytes() for x in Path(name).rglob("*") if x.is_file()}

    whole, rng, refused = bundle.read_bytes(), random.Random(0), 0
    wanted = files(whole, "whole")
    for index in range(150):
        # Half of it goes to the directory at the end.
        place = rng.randrange(len(whole)) if index % 2 else len(whole) - rng.randrange(1, 3000)
        flipped = bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :]
        try:
            assert files(whole[:place] + (flipped if index % 10 else b""), str(index)) == wanted
        except ukbench.UsageError:
            refused += 1
    assert refused > 75


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{cwd}/escaped"])
def test_no_member_is_written_outside_the_folder(name):
    name = name.format(cwd=Path.cwd())
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("contents.json", json.dumps({name: ""}))
        archive.writestr(name, "x")
    Path("folder").mkdir()
    with pytest.raises(ukbench.UsageError, match="outside its folder"):
        unpack(file, "it", Path("folder"))
    assert not Path("escaped").exists()


def test_rows_can_be_picked_and_what_needs_a_compiler_is_refused(bundle, capsys):
    (row,) = ukbench.run(bundle, ukernels="on", keyword="M=24", out="out", check_only=True).rows
    assert (row.variant, row.status) == ("custom", "ok")
    for arguments, message in {
        "-k M=1": "none of the 2 rows",
        "--config cpu=generic": "takes no",
        "--mlir x.mlir": "without --mlir",
    }.items():
        status, _, err = command(f"run '{bundle}' {arguments}", capsys)
        assert (status, message in err) == (2, True)
    assert "cannot read absent.ukb" in command("run absent.ukb", capsys).err


def test_failures_and_known_failures_travel_with_it(capsys):
    Path("tracked.toml").write_text(f"""
format = 1
[suites.default]
variants = ["off"]
configs = [{{}}, {{ flags = ["--no-such-flag"] }}]
cases = ["{SMALL}"]
[[known_failures]]
case = "{SMALL}"
config = {{ flags = ["--no-such-flag"] }}
error = "no-such-flag"
""")
    assert command("bundle -o a.ukb --threads 48", capsys).status == 0
    Path("tracked.toml").unlink()
    rows = ukbench.run("a.ukb", check_only=True, out="out").rows
    assert [row.status for row in rows] == ["ok", "known-failure"]


def test_nothing_is_written_if_nothing_compiled(bundle, capsys):
    before = bundle.read_bytes()
    assert command(f"bundle maximum n=8 --target npu1-sim -o '{bundle}'", capsys).status == 2
    assert bundle.read_bytes() == before


def test_a_build_of_ones_own_needs_that_build():
    ukbench.bundle(SMALL, ukernels="off", iree_dir=OTHER_IREE, output="a.ukb")
    with pytest.raises(ukbench.UsageError, match=r"needs --iree-dir, with the IREE build 3\.12"):
        ukbench.run("a.ukb")
    (row,) = ukbench.run("a.ukb", iree_dir=OTHER_IREE, check_only=True, check_runs=2).rows
    assert row.status == "ok"


def test_it_lists_the_packages_that_it_needs(bundle):
    needed = zipfile.ZipFile(bundle).read("requirements.txt").decode()
    assert f"iree-base-runtime=={importlib.metadata.version('iree-base-runtime')}" in needed
    assert not any(name in needed for name in ("compiler", "zig", "torch"))


def test_a_bundle_in_which_nothing_compiled_replaces_no_other(capsys):
    ukbench.bundle(SMALL, ukernels="off", output="good.ukb")
    earlier = Path("good.ukb").read_bytes()
    line = "bundle add n=4 --ukernels off --compile-flag=--iree-bogus -o good.ukb"
    outcome = command(line, capsys)
    assert (outcome.status, "was not written" in outcome.err) == (1, True)
    assert Path("good.ukb").read_bytes() == earlier


@pytest.mark.parametrize(
    ("words", "cause"), [(["my lab.ukb"], "cannot read"), (["a.ukb", "b.ukb"], "one bundle at")]
)
def test_bundles_that_cannot_be_run_are_not_taken_for_ops(words, cause, capsys):
    outcome = command(["run", *words], capsys)
    assert (outcome.status, cause in outcome.err) == (2, True), outcome.err
