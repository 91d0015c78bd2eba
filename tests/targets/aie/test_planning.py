"""The plan against what iree-amd-aie is known to choose, and to build."""

import math
import re

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ukbench
from ukbench.targets import find_target
from ukbench.targets.aie.devices import DEVICES, L1_BYTES, MEMORY_TILE_BYTES
from ukbench.targets.aie.options import options_of
from ukbench.targets.aie.planning import Planner


def plan(device, case, variant="off", config=""):
    given = find_target(f"{device}-sim").parse_config(x.split("=") for x in config.split())
    planner = Planner(DEVICES[device], options_of(DEVICES[device], given), variant)
    return planner.plan(ukbench.parse_case(case).workload)


def matmul(sizes, rest):
    return "matmul M={} N={} K={} dtype={}".format(*sizes, rest)


# The tiles of upstream's CI cases, which are also those that it instantiates ukernels for.
@pytest.mark.parametrize(
    ("device", "sizes", "types", "core", "steps", "array", "four_level"),
    [
        ("npu1", (512, 4096, 512), "bf16", (32, 32), (32, 64, 128), (128, 128), (256, 256)),
        ("npu1", (4096, 512, 512), "bf16", (32, 32), (32, 64, 128), (128, 128), (256, 256)),
        ("npu1", (512, 512, 4096), "bf16", (32, 32), (32, 64, 128), (128, 128), (64, 32)),
        ("npu1", (64, 64, 64), "bf16", (16, 16), (32, 64, 64), (64, 64), (64, 64)),
        ("npu4", (512, 4096, 512), "i8", (64, 32), (32, 64, 128), (256, 256), (512, 512)),
        ("npu4", (512, 4096, 512), "i8 out=i8", (64, 64), (32, 64, 128), (256, 512), (512, 1024)),
        (
            "npu4",
            (1024, 16384, 512),
            "i8 out=i8",
            (64, 64),
            (32, 64, 128),
            (256, 512),
            (1024, 1024),
        ),
    ],
)
def test_tiles(device, sizes, types, core, steps, array, four_level):
    tilings = [
        plan(device, matmul(sizes, types), variant, f"{config} ukernel_set=matmul")
        .products[0]
        .tiling
        for variant, config in (("off", ""), ("off", "pipeline=4-level"), ("builtin", ""))
    ]
    assert [each.core for each in tilings] == [(*core, k) for k in steps]
    assert [each.array[:2] for each in tilings] == [array, four_level, array]


@pytest.mark.parametrize(("side", "core"), [(512, (32, 32, 128)), (64, (16, 8, 64))])
def test_npu4s_bf16_tiles(side, core):
    assert plan("npu4", matmul([side] * 3, "bf16"), "builtin").products[0].tiling.core == core


def test_builtin_generates_the_code_of_a_transposed_matmul():
    """AMDAIELowerToUKernels.cpp:99"""
    (product,) = plan("npu1", matmul([256] * 3, "bf16 transpose_b=1"), "builtin").products
    assert [each.kind for each in product.ukernels] == ["zero_fill"]


@pytest.mark.parametrize(
    ("device", "sizes", "rest", "variant", "config"),
    [
        ("npu1", (128, 128, 128), "i8", "off", "rows=1 cols=1"),
        ("npu1", (32, 32, 32), "bf16", "off", "rows=4 cols=2"),
        ("npu1", (32, 32, 32), "i32", "off", ""),
        ("npu1", (32, 32, 32), "i8 transpose_b=true", "off", ""),
        ("npu1", (1536, 1536, 2048), "i8 transpose_b=true", "off", ""),
        ("npu1", (1536, 1536, 2048), "bf16 transpose_a=true", "off", ""),
        ("npu1", (1536, 1536, 2048), "i32 transpose_a=true", "off", ""),
        ("npu1", (16, 16, 16), "bf16 out=bf16", "off", "pipeline=4-level"),
        ("npu1", (64, 64, 64), "bf16 B=2", "off", ""),
        ("npu1", (8, 8, 4), "f32", "off", "rows=1 cols=1"),
        ("npu1", (128, 512, 512), "bf16", "builtin", ""),
        ("npu1", (512, 2048, 4096), "bf16", "builtin", ""),
        ("npu4", (32, 32192, 32), "i32", "off", "pipeline=4-level rows=1 cols=1"),
        ("npu4", (256, 32, 32), "i32", "off", "pipeline=4-level cols=2"),
        ("npu4", (1024, 1024, 1024), "i32", "off", "stack_size=3072"),
        ("npu4", (64, 64, 64), "bf16", "builtin", "pipeline=4-level"),
        ("npu4", (512, 512, 512), "i8", "builtin", "pipeline=4-level"),
        ("npu4", (256, 256, 128), "i8 out=i8", "builtin", "pipeline=4-level"),
    ],
)
def test_what_upstreams_ci_compiles_is_accepted(device, sizes, rest, variant, config):
    (product,) = plan(device, matmul(sizes, rest), variant, config).products
    assert bool(product.ukernels) == (variant == "builtin")


@pytest.mark.parametrize(
    ("device", "case", "variant", "config", "told"),
    [
        ("npu1", matmul((67, 64, 64), "bf16"), "off", "", "M=67 is not a multiple of 4"),
        ("npu4", matmul((68, 64, 64), "i8"), "off", "", "M=72 N=64 K=64 (padding to it adds 5.88%"),
        # VectorToAIEVecConversions.cpp:117-126, 212-227 and 1038
        ("npu4", matmul((64, 64, 64), "bf16"), "off", "", "generates no bf16 matmul"),
        ("npu1", matmul((64, 64, 64), "f16"), "off", "", "no vector code for f16"),
        # AMDAIELowerToUKernels.cpp:78-83
        ("npu1", matmul((256, 256, 256), "bf16 B=2"), "builtin", "", "take no batch"),
        # AIEVecToLLVM.cpp:476, 723 and 744
        ("npu4", matmul((64, 64, 64), "bf16 out=bf16"), "builtin", "", "narrow to bf16 only"),
        ("npu1", matmul((512, 512, 65536), "i8"), "off", "pipeline=4-level", "N=512 K=8192"),
        ("npu1", matmul((64, 64, 40), "bf16"), "off", "", "tiles of 32 do not cover K=40"),
        ("npu1", matmul((1, 64, 64), "f32"), "off", "", "too few for rows=4"),
        ("npu1", matmul((128, 128, 16384), "bf16"), "off", "pipeline=4-level", "have 2097152"),
        ("npu1", matmul((512, 512, 512), "bf16"), "builtin", "stack_size=30000", "bytes of L1"),
        ("npu1", matmul((96, 96, 96), "bf16"), "builtin", "", "no chess matmul ukernel for bf16 "),
        ("npu1", matmul((64, 64, 64), "bf16"), "builtin", "", "(ukernel_set=matmul leaves it"),
        ("npu1", matmul((256, 256, 256), "i8 out=i8"), "builtin", "", "no chess trunci ukernel"),
        ("npu1", matmul((256, 256, 256), "f32"), "builtin", "", "matmul ukernel for f32"),
        ("npu1", matmul((256, 256, 256), "bf16"), "builtin", "ukernel_compiler=peano", "only for"),
        ("npu4", matmul((256, 256, 256), "i8 transpose_b=1"), "builtin", "", "transpose only"),
        ("npu1", matmul((64, 64, 64), "i8 transpose_a=1"), "off", "", "transpose of an i8 A"),
        ("npu1", matmul((64, 64, 64), "f32 transa=1 transb=1"), "off", "", "not both"),
        ("npu4", matmul((100, 100, 100), "f32"), "builtin", "", "matmul ukernel for f32"),
        ("npu1", matmul((256, 256, 256), "i8"), "builtin", "", "M=256 N=256 K=64"),
        ("npu1", matmul((128, 128, 128), "i8"), "builtin", "", "work: M=256 N=256 K=64"),
        ("npu1", "matmul4d M=64 N=64 K=64", "off", "", "takes blocked operands"),
        ("npu1", "attention S=8192 D=64 dtype=bf16", "off", "", "up to 5376, not Sk=8192"),
        ("npu4", "attention S=100 D=64 dtype=bf16", "builtin", "", "work: Sq=128 Sk=128 D=64"),
    ],
)
def test_refusals_name_their_cause(device, case, variant, config, told):
    with pytest.raises(ukbench.RowError, match=re.escape(told)) as refused:
        plan(device, case, variant, config)
    assert refused.value.status == "unsupported"


# No size helps these. Every other refusal must suggest one.
NO_UKERNEL = {("npu1", "f32"), ("npu4", "f32"), ("npu1", "i8 out=i8")}


def test_a_shape_far_from_any_that_works_gets_a_suggestion():
    with pytest.raises(ukbench.RowError, match="The nearest that work"):
        plan("npu1", matmul((1, 1, 129), "i8"), "builtin")


# A refusal with no suggestion is the slowest kind, so shrinking one would take minutes.
@settings(max_examples=150, phases=[Phase.generate])
@given(
    device=st.sampled_from(list(DEVICES)),
    sizes=st.tuples(*[st.integers(1, 5000) | st.integers(1, 160).map(lambda n: 32 * n)] * 3),
    types=st.sampled_from(["bf16", "i8", "f32", "bf16 bias=row", "i8 out=i8"]),
    variant=st.sampled_from(["off", "builtin"]),
    config=st.sampled_from(["", "pipeline=4-level", "rows=3 cols=2"]),
)
def test_a_plan_fits_and_covers_or_its_suggestions_do(device, sizes, types, variant, config):
    try:
        shapes = [sizes]
        plan(device, matmul(sizes, types), variant, config)
    except ukbench.RowError as error:
        found = re.findall(r"M=(\d+) N=(\d+) K=(\d+)", error.message.partition("that work")[2])
        shapes = [tuple(map(int, shape)) for shape in found]
        lacks_ukernel = variant == "builtin" and (device, types) in NO_UKERNEL
        assert lacks_ukernel == bool(re.search(r"ukernel for \w+( \(|$)", error.message))
        lacks_code = (device, types[:4], variant) == ("npu4", "bf16", "off")
        assert bool(shapes) != (lacks_ukernel or lacks_code), error.message
    for shape in shapes:
        tiling = plan(device, matmul(shape, types), variant, config).products[0].tiling
        counts = (*tiling.core_grid, *tiling.array_grid, tiling.k_steps)
        assert math.prod((*counts, *tiling.core)) == math.prod(shape)
        assert tiling.l1_bytes < L1_BYTES
        assert tiling.l2_bytes <= tiling.cols * MEMORY_TILE_BYTES


def test_attention_is_sliced_only_to_reach_a_ukernel():
    case = "attention H=12 S=512 D=64 dtype=bf16"
    assert [x.launches for x in plan("npu1", case).products] == [1, 1]
    scores, values = plan("npu1", case, "builtin").products
    assert (scores.launches, scores.tiling.cols, str(scores.tiling.core)) == (48, 4, "32x32x64")
    assert (values.launches, values.tiling.cols, str(values.tiling.core)) == (12, 2, "32x32x128")
