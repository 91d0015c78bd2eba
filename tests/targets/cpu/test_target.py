import platform
from pathlib import Path

import pytest

import ukbench
from support import SMALL, check

X86 = ["--iree-llvmcpu-target-triple=x86_64-linux-gnu"]
ARM = ["--iree-llvmcpu-target-triple=aarch64-linux-gnu"]


def compiled(case, variant, cpu, flags):
    options = {"ukernels": variant, "config": {"cpu": cpu}, "compile_flags": flags}
    row = check(case, check_only=False, compile_only=True, **options)[variant]
    assert (row.status, row.checked, row.timing) == ("compiled", None, None), row.message
    return row


def test_off_and_builtin_differ_in_the_ukernel_flag_alone():
    rows = check(config={"data_tiling": True})
    off, builtin = (set(rows[variant].build.flags) for variant in ("off", "builtin"))
    assert off ^ builtin == {f"--iree-llvmcpu-enable-ukernels={x}" for x in ("none", "all")}
    assert "--iree-opt-data-tiling=true" in off
    sources = {Path("out", row.folder, "source.mlir").read_text() for row in rows.values()}
    assert len(sources) == 1


def test_evidence_comes_from_the_output_and_not_from_the_variant():
    rows = check(ukernels="off,builtin", compile_flags=["--iree-llvmcpu-enable-ukernels=all"])
    assert rows["off"].ukernels_used == rows["builtin"].ukernels_used != []
    assert check(ukernels="builtin", config={"data_tiling": False})["builtin"].ukernels_used == []


@pytest.mark.parametrize(
    ("cpu", "kind", "name"),
    [
        ("znver4", "tuned", "iree_uk_mmt4d_tile_bf16bf16f32_16x16x2_x86_64_avx512_bf16"),
        ("generic", "fallback", "iree_uk_mmt4d_tile_bf16bf16f32_generic"),
    ],
)
def test_a_tuned_ukernel_is_told_from_a_fallback(cpu, kind, name):
    """https://github.com/iree-org/iree/pull/15244"""
    row = compiled("matmul M=64 N=64 K=64 dtype=bf16", "builtin", cpu, X86)
    assert (row.ukernel_kind, row.ukernels_used[0]) == (kind, name)


@pytest.mark.parametrize(
    ("cpu", "flags", "family"),
    [
        ("znver4", X86, "avx512bf16"),
        ("cooperlake", X86, "avx512vnni"),
        ("generic", X86, "portable"),
        ("neoverse-n1", ARM, "neondot"),
    ],
)
@pytest.mark.sampled
def test_custom_links_for_other_cpus(cpu, flags, family):
    row = compiled("matmul M=64 N=64 K=64 dtype=i8", "custom", cpu, flags)
    assert row.ukernels_used[0].endswith(family)
    assert row.ukernel_kind == ("fallback" if family == "portable" else "tuned")


def test_an_i32_matmul_is_exact_on_a_generic_cpu():
    """https://github.com/iree-org/iree/issues/17683"""
    config = {"cpu": "generic", "data_tiling": False}
    for row in check("matmul M=128 N=128 K=128 dtype=i32", config=config).values():
        assert (row.status, row.build.device["cpu"], row.config) == ("ok", "generic", config)
        assert [each.max_error for each in row.checks] == [0, 0]


@pytest.mark.parametrize("other_architecture", [False, True])
def test_code_that_this_cpu_cannot_run_is_not_run(other_architecture):
    is_x86 = (platform.machine() == "x86_64") != other_architecture
    # No CPU of this century has both XOP and AVX-512, and few have SME.
    features = "+xop,+avx512f" if is_x86 else "+sme"
    flags = [*(X86 if is_x86 else ARM), f"--iree-llvmcpu-target-cpu-features={features}"]
    options = {"ukernels": "off", "config": {"cpu": "generic"}, "compile_flags": flags}
    results = ukbench.run(SMALL, out="out", **options)
    assert (results.rows[0].status, results.exit_status()) == ("unavailable", 2)
    assert "--compile-only" in results.rows[0].message


def test_the_portable_family_runs_anywhere():
    row = check("matmul M=50 N=30 K=70 dtype=f16", ukernels="on", config={"family": "portable"})
    assert (row["custom"].status, row["custom"].ukernel_kind) == ("ok", "fallback")


def test_a_bad_cpu_name_is_named():
    assert (
        "Unknown CPU"
        in check(ukernels="off", config={"cpu": "znver99"}, compile_flags=X86)["off"].message
    )


def test_a_bad_flag_is_named():
    row = check(ukernels="off", compile_flags=["--iree-opt-levl=O3"])["off"]
    assert row.status == "compile-error"
    assert "--iree-opt-levl=O3" in row.message
