import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.guarded import AVX2
from ukbench.core.errors import RowError
from ukbench.core.tensors import TensorType
from ukbench.ir.work.contraction import from_loops
from ukbench.targets.cpu.families import FAMILIES, choose_family
from ukbench.targets.cpu.matmul_blocking import scratch_lanes
from ukbench.targets.cpu.matmul_plan import plan_matmul

AVX512 = "avx2 fma f16c avx512f avx512bw avx512dq avx512vl"
sides = st.integers(1, 40) | st.integers(1, 2**31 - 1)


def plan(m, n, k, family, threads, dtype="f32", transpose_b=False):
    tensors = [
        TensorType((m, k), dtype),
        TensorType((n, k) if transpose_b else (k, n), dtype),
        TensorType((m, n), "i32" if dtype == "i8" else "f32"),
    ]
    loops = [[0, 2], [1, 2] if transpose_b else [2, 1], [0, 1]]
    return plan_matmul(from_loops(tensors, loops, False), family, threads)


@given(
    st.tuples(sides, sides, sides),
    st.sampled_from(FAMILIES),
    st.integers(1, 8),
    st.sampled_from(["f32", "bf16", "i8"]),
    st.booleans(),
)
def test_scratch_stays_within_a_cache_for_any_shape(sizes, family, threads, dtype, transpose_b):
    chosen = plan(*sizes, family, threads, dtype, transpose_b)
    group = family.depth_group(dtype)
    lanes = scratch_lanes(chosen.blocking, chosen.contraction, chosen.kernel, group)
    assert 0 < 4 * lanes <= 1 << 20
    assert chosen.blocking.block_n % chosen.blocking.tile_n == 0
    # Tuning starts from it, and what it stores must give the same plan again.
    assert chosen.adjusted(chosen.parameters)
    assert all(chosen.adjusted(each.parameters) == each for each in chosen.neighbours())


@pytest.mark.parametrize("threads", [1, 2, 8, 64])
@pytest.mark.parametrize("sizes", [(512, 512, 4096), (1, 4096, 16384), (4096, 512, 512)])
def test_large_work_reaches_every_thread(sizes, threads):
    assert plan(*sizes, AVX2, threads).workgroups >= threads


@pytest.mark.parametrize(
    ("sizes", "transpose_b", "kernel"),
    [
        ((64, 64, 64), False, "packed"),
        ((64, 4096, 4096), False, "rows"),
        ((16, 4096, 4096), True, "columns"),
        ((9, 4096, 4096), True, "dots"),
    ],
)
def test_the_kernel_follows_the_shape(sizes, transpose_b, kernel):
    assert plan(*sizes, AVX2, 2, transpose_b=transpose_b).kernel == kernel


def test_tiny_work_wakes_one_thread():
    assert plan(40, 40, 40, AVX2, 64).workgroups == 1


def test_a_matrix_times_a_vector_becomes_dot_products():
    chosen = plan(4096, 1, 4096, AVX2, 2)
    assert (chosen.kernel, chosen.contraction.swapped, chosen.contraction.n) == ("dots", True, 4096)


@pytest.mark.parametrize(
    ("architecture", "features", "name"),
    [
        ("x86_64", "", "portable"),
        ("x86_64", "avx2", "portable"),
        ("x86_64", "avx2 fma f16c avx512f", "avx2"),
        ("x86_64", AVX512, "avx512"),
        ("x86_64", f"{AVX512} avx512vnni", "avx512vnni"),
        ("x86_64", f"{AVX512} avx512vnni avx512bf16", "avx512vnni"),
        ("x86_64", f"{AVX512} avx512vnni avx512bf16 sse4a", "avx512bf16"),
        ("aarch64", "", "neon"),
        ("aarch64", "dotprod", "neondot"),
    ],
)
def test_the_family_follows_the_features(architecture, features, name):
    assert choose_family(architecture, frozenset(features.split())).name == name


def test_a_family_that_is_not_the_best_may_still_be_named():
    features = frozenset(f"{AVX512} avx512vnni avx512bf16".split())
    assert choose_family("x86_64", features, "avx512bf16").depth_group("bf16") == 2


def test_a_family_that_the_cpu_lacks_is_refused():
    with pytest.raises(RowError, match="cannot run the avx512 ukernels; it can run: portable"):
        choose_family("x86_64", frozenset(), "avx512")
