"""A changed row is compared with the row that it came from."""

from pathlib import Path

import pytest

import ukbench
from support import QUICK, SMALL, command, reproduce
from support.records import made_up_row
from ukbench.gate.pairing import pair_rows
from ukbench.matrix.identity import key_of

GENERIC, UNTILED = {"cpu": "generic"}, {"data_tiling": False}


def row(config, **fields):
    named = {"case": SMALL, "op": "matmul", "params": {}, "target": "cpu", "variant": "off"}
    return made_up_row(**{**named, **fields}, threads=1, status="ok", config=config)


@pytest.mark.parametrize(
    ("base", "new", "partners"),
    [
        ([row({})], [row(GENERIC), row(UNTILED)], [0, 0]),
        ([row({})], [row({}), row(GENERIC)], [0, None]),
        ([row({}), row(UNTILED)], [row(GENERIC | UNTILED), row(GENERIC)], [1, 0]),
        ([row({"cpu": "a"}, time_us=9), row({"cpu": "b"}, time_us=1)], [row({})], [1]),
        ([row({})], [row({}, runtime="streamed")], [0]),
        ([row({"form": "fused"})], [row({"mlir": "source.mlir"})], [0]),
        ([row({})], [row({}, variant="custom"), row({}, target="cuda")], [None, None]),
    ],
)
def test_a_row_with_other_options_pairs_with_the_one_that_it_replaces(base, new, partners):
    pairs = pair_rows(base, new)
    assert [pairs.get(key_of(x)) for x in new] == [None if i is None else base[i] for i in partners]


def test_a_config_that_costs_a_suite_its_ukernels_fails_the_gate(capsys):
    matrix = f'[suites.default]\nvariants = ["custom"]\ncases = ["{SMALL}"]\n'
    Path("tracked.toml").write_text(matrix)
    if ukbench.run(out="base", **QUICK).rows[0].ukernel_kind != "tuned":
        pytest.skip("this CPU has only the portable kernels")
    Path("tracked.toml").write_text(f'{matrix}configs = [{{ cpu = "generic" }}]\n')
    status, out, _ = command("run --loads 2 --loops 2 --base base", capsys)
    assert (status, "lost its ukernel" in out, "added: cpu=generic" in out) == (1, True, True)


def test_an_edited_kernel_is_compared_with_the_kernel_that_it_came_from():
    Path("tracked.toml").write_text(
        f'[suites.default]\nvariants = ["off", "custom"]\ncases = ["{SMALL}"]\n'
    )
    _, custom = ukbench.run(out="base", **QUICK).rows
    folder = Path("base", custom.folder)
    with (folder / "ukernels/matmul.h").open("a") as header:
        header.write("// edited\n")
    assert reproduce(custom, "base").returncode == 0
    ukbench.run(SMALL, mlir=folder / "lowered.mlir", ukernels="off", out="new", **QUICK)
    comparison = ukbench.compare("base", "new", budget=0.01, threshold=900, retime_identical=True)
    found = {finding.row.config.get("mlir"): finding for finding in comparison.findings}
    assert found["lowered.mlir"].differences[0] == "sources changed: ukernels/matmul.h"
    assert "options gone: variant=custom" in found["lowered.mlir"].differences
    assert (found[None].row.variant, found[None].outcome) == ("off", "not compared")
    assert (comparison.exit_status(), found["lowered.mlir"].method) == (0, "re-timed")
