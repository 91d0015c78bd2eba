import json
from pathlib import Path

import numpy as np
import pytest

import ukbench
from support import QUICK, check_module, command
from ukbench.process.host import cache_bytes


def test_sizes_are_bytes_with_or_without_a_unit():
    cases = [
        ukbench.parse_case(f"stream kernel=COPY size={x} dtype=double") for x in ("1MiB", 2**20)
    ]
    assert {case.id for case in cases} == {"stream kernel=copy size=1048576 dtype=f64"}
    assert ukbench.parse_case("stream kernel=copy size=4kB").params["size"] == 4000
    for size, cause in (("12", "no whole number of f64"), ("1G", "as in 256MiB"), ("0", "bytes")):
        with pytest.raises(ukbench.UsageError, match=cause):
            ukbench.parse_case(f"stream kernel=copy size={size}")


def test_rates_use_the_standard_byte_counts_and_export_under_superbenchs_names(capsys):
    case = "stream kernel=copy,scale,add,triad size=64KiB dtype=f64"
    rows = ukbench.run(case, ukernels="off,custom", out="out", roofline=False, **QUICK).rows
    buffers = {"copy": 2, "scale": 2, "add": 3, "triad": 3}
    for row in rows:
        assert row.gbs == pytest.approx(buffers[row.params["kernel"]] * 65536 / row.time_us / 1e3)
        assert (
            bool(row.fits_in_cache) == ("fit in the cache" in row.message) == bool(cache_bytes([0]))
        )
    assert command("export out --format superbench -o summary.jsonl", capsys).status == 0
    metrics = json.loads(Path("summary.jsonl").read_text())
    name = f"cpu-stream:custom/STREAM_TRIAD_double_buffer_65536_block_{rows[-1].threads}"
    assert (metrics[f"{name}_bw"], metrics[f"{name}_ratio"]) == (rows[-1].gbs, -1)
    assert sum(key.endswith("_bw") for key in metrics) == 8


def test_swapped_operands_are_caught():
    case = "stream kernel=triad size=4096 dtype=f32"
    op = ukbench.parse_case(case).workload
    a, b = op.inputs("integers", np.random.default_rng(0))
    assert (a != b).mean() > 0.99 < (a[:256] != a[256:512]).mean()
    assert (
        check_module(op.mlir().replace("@triad(%a, %b)", "@triad(%b, %a)"), case).status == "wrong"
    )


def test_compile_keeps_f64():
    Path("s.mlir").write_text(ukbench.parse_case("stream kernel=add size=800").workload.mlir())
    artifact = ukbench.compile_mlir("s.mlir", "s.vmfb")
    assert "--iree-input-demote-f64-to-f32=false" in artifact.build.flags
