"""Small seeded networks, as ONNX and PyTorch export them."""

from pathlib import Path

import pytest

from support import check, full
from support.networks import NETWORKS, export


def case_of(name, front_end):
    Path("m.py").write_text(NETWORKS)
    return export(name) if front_end == "onnx" else f"m.py:{name}"


def taken(case, **options):
    row = check(case, ukernels="custom", check_runs=2, **options)["custom"]
    assert (row.status, row.rewrite and row.rewrite.left) == ("ok", []), row.message
    return row


def kinds_in(row):
    return {name.split("_")[1] for name in row.ukernels_used} - {"pack"}


@pytest.mark.parametrize("front_end", ["onnx", full("torch")])
def test_a_convolutional_network_keeps_its_layout_and_fuses_all_else(front_end):
    row = taken(case_of("residual", front_end))
    assert kinds_in(row) >= {"conv", "depthwise", "pool", "matmul"}
    lowered = next(Path().rglob("lowered.mlir")).read_text()
    main = lowered[lowered.index("@main(") :].partition("util.initializer")[0]
    # The image, and perhaps the mean and the head's weights.
    assert main.count("linalg.transpose") <= 3
    assert "arith.select" not in main


@pytest.mark.parametrize(
    ("name", "front_end"),
    [
        ("added", "onnx"),
        full("filled", "onnx"),
        full("fused", "onnx"),
        full("added", "torch"),
        full("fused", "torch"),
    ],
)
def test_attention_and_norms_are_found_however_they_are_spelled(name, front_end):
    row = taken(
        case_of(name, front_end), config={"form": "decomposed"} if front_end == "torch" else {}
    )
    assert kinds_in(row) == {"conv", "norm", "matmul", "attention"}
