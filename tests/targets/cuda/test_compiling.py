"""With the real IREE and NVRTC, and no GPU."""

import re
import subprocess
from pathlib import Path

import pytest

import ukbench
from support import TOOLS, command, full
from ukbench.core.files import digest_file


def compiled(case, **options):
    results = ukbench.run(case, target="cuda", compile_only=True, out="out", **options)
    assert results.exit_status() == 0, [row.message for row in results.rows]
    return {row.variant: row for row in results.rows}


def ptx_of(row):
    return "".join(file.read_text() for file in Path("out", row.folder).glob("*.ptx"))


def test_without_a_gpu_rows_are_unavailable(capsys):
    status, out, _ = command("run matmul M=64 N=64 K=64 --target cuda --out out", capsys)
    assert status == 2
    assert "no usable GPU" in out
    rows = ukbench.load_results("out").rows
    assert [(x.variant, x.status, x.cache, x.time_us) for x in rows] == [
        (variant, "unavailable", "cold", None) for variant in ("off", "custom")
    ]


@pytest.mark.parametrize("sizes", ["M=512 N=512 K=4096", "M=4096 N=4096 K=4096"])
def test_a_matmul_reaches_the_tensor_cores_and_spills_nothing(sizes):
    off, custom = compiled(f"matmul {sizes} dtype=bf16").values()
    assert (off.status, off.ukernels_used, off.checked) == ("compiled", [], None)
    assert custom.ukernels_used[0].startswith("ukbench_matmul_mma_bf16")
    assert len(custom.ukernels_used) == 1 + ("512" in sizes)
    assert custom.counts["spilled bytes"] == 0
    for instruction in ("mma.sync.aligned.m16n8k16", "cp.async.cg", "ldmatrix"):
        assert instruction in ptx_of(custom)


@pytest.mark.parametrize(("dtype", "access"), [("f32", r"v4\.\w32"), ("f64", r"v2\.\w64")])
def test_stream_moves_128_bits_at_a_time(dtype, access):
    case = f"stream kernel=triad size=4GiB dtype={dtype}"
    row = compiled(case, ukernels="custom", config={"block": 1024})["custom"]
    assert row.ukernels_used == [f"ukbench_stream_triad_{dtype}_block_1024"]
    assert len(re.findall(rf"ld\.global\.(?:nc\.)?{access}", ptx_of(row))) == 2
    assert len(re.findall(rf"st\.global\.{access}", ptx_of(row))) == 1


@pytest.mark.parametrize(
    ("arch", "used"), [("sm_90", "sm_80"), ("9.0a", "sm_80"), ("120", "sm_86")]
)
def test_a_chip_that_iree_lacks_is_a_recorded_fallback(arch, used):
    """https://github.com/iree-org/iree/issues/22147"""
    row = compiled("matmul M=64 N=64 K=64 dtype=f32", ukernels="off", config={"arch": arch})["off"]
    assert row.build.device == {"arch": used}
    assert f"built for {used}, since IREE has no {row.config['arch']}" in row.message


def test_a_large_f32_matmul_fits_the_shared_memory_of_sm_86():
    """https://github.com/iree-org/iree/issues/19575"""
    rows = compiled("matmul M=4096 N=4096 K=4096 dtype=f32", config={"arch": "sm_86"})
    assert "takes bf16 or f16" in rows["custom"].message
    assert rows["custom"].ukernels_used == []


@pytest.mark.parametrize(
    ("case", "kernel"),
    [
        ("attention H=32 Hkv=8 S=2048 D=128 dtype=bf16 causal=true", "attention_mma"),
        ("paged_attention case=Case1", "paged_attention_mma"),
        ("matmul M=512 N=512 K=4096 dtype=f16", "matmul_wgmma"),
        full("matmul M=16 N=4096 K=4096 dtype=bf16", "matmul_decode"),
        full("attention S=4096 H=16 D=64 dtype=f16 mask=additive", "attention_mma"),
        full("attention S=512 H=8 D=256 dtype=bf16 mask=bool softcap=50", "attention_mma"),
    ],
)
def test_the_other_kernels_spill_nothing(case, kernel):
    row = compiled(case, ukernels="custom", config={"mma": "wgmma"})["custom"]
    assert row.ukernels_used[0].startswith(f"ukbench_{kernel}")
    assert (row.counts["spilled bytes"], "wgmma" in ptx_of(row)) == (0, "wgmma" in kernel)
    # ptxas says so if it has to wait for each wgmma before the next.
    assert "Performance Loss" not in Path("out", row.folder, "compile.log").read_text()


def test_the_reproducer_builds_the_same_binary_and_compile_writes_a_module(capsys):
    row = compiled("matmul M=40 N=24 K=600 dtype=f16 bias=row", ukernels="custom")["custom"]
    folder = Path("out", row.folder)
    subprocess.run([folder / "build.sh"], check=True, env={"PATH": f"{TOOLS}:/usr/bin:/bin"})
    assert digest_file(folder / "rebuilt.vmfb") == row.build.binary_sha256
    status, out, _ = command(f"compile {folder}/source.mlir --target cuda -o a.vmfb", capsys)
    assert status == 0
    assert "ukbench_matmul_mma_f16" in out


@pytest.mark.parametrize("option", ["arch=ampere", "arch=sm_35", "block=100"])
def test_a_bad_option_is_refused(option, capsys):
    status, _, err = command(f"run matmul M=8 N=8 K=8 --target cuda --config {option}", capsys)
    assert status == 2
    assert "must be" in err
