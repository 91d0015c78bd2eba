import pytest
from hypothesis import given
from hypothesis import strategies as st

from ukbench import UsageError, parse_case
from ukbench.workloads.cases import expand_table, expand_text

ID = "matmul M=512 N=256 K=4096 dtype=bf16"


@pytest.mark.parametrize(
    "text",
    [
        ID,
        "MatMul k=4096 n=256 m=512 DTYPE=BFloat16",
        "  gemm\tM = 512  N =256 K= 4_096 dtype=bfloat16 ",
        "matmul M=512, N=256, K=4096, dtype=bf16,",
        "matmul\u00a0M=512.0 N=[256] K=+4096 dtype=bf16",
        f"{ID} B=1 transpose-a=no TRANSPOSE_B=0 bias=none acc=float32 out=fp32 shift=0",
    ],
)
def test_every_spelling_has_one_id(text):
    case = parse_case(text)
    assert (case.id, case.op) == (ID, "matmul")
    assert case.params == {"M": 512, "N": 256, "K": 4096, "dtype": "bf16"}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("matmull M=1 N=1 K=1", "Did you mean 'matmul'"),
        ("M=1 N=1 K=1", "starts with its op"),
        ("matmul M=1 N=1", "needs K"),
        ("matmul 512x512x512", "'512x512x512' is not NAME=VALUE"),
        ("matmul M=0 N=1 K=1", "M=0: must be at least 1"),
        ("matmul M=1 n=-4 K=1", "n=-4: must be at least 1"),
        ("matmul M=1.5 N=1 K=1", "M=1.5: must be a whole number"),
        (f"matmul M={'9' * 5000} N=1 K=1", "must be a whole number"),
        ("matmul M=4294967296 N=1 K=1", "must be at most 2147483647"),
        ("matmul M=1 m=2 N=1 K=1", "M is given twice"),
        ("matmul M=1 N=1 K=1 dtyp=f32", "Did you mean 'dtype'"),
        ("matmul M=1 N=1 K=1 dtype=bflot16", "Did you mean 'bf16'"),
        ("matmul M=1 N=1 K=1 dtype=", "unknown dtype"),
        ("matmul M=1 N=1 K=1 transpose_a=maybe", "Valid: true, false"),
        ("matmul M=1 N=1 K=1 out=i8", "a sum in f32 can give"),
        ("matmul M=1 N=1 K=1 acc=f16", "dtype=f32 accumulates in f32"),
        ("matmul M=1 N=1 K=1 dtype=i8 shift=2", "shift needs out=i8"),
        ("matmul M=1 N=1 K=20000 dtype=f16 acc=f16", "too inexact"),
        ("matmul M=1 N=1 K=4,096", "write K=4096 for one number"),
        ("matmul M=1 N=14,336 K=1", "a list in brackets"),
        ("matmul M=1,2 N=1 K=1", "is 2 cases"),
    ],
)
def test_a_mistake_is_named(text, told):
    with pytest.raises(UsageError) as raised:
        parse_case(text)
    assert told in str(raised.value)


def test_lists_multiply_out():
    typed = expand_text("matmul M=[1, 128] N=128,256 K=8 dtype=f32,float32,i8")
    table = {"op": "matmul", "m": [1, 128], "N": [128, 256], "K": 8, "dtype": ["f32", "i8"]}
    assert typed == expand_table(table)
    assert len(typed) == 8


def test_a_huge_product_is_refused_before_it_is_made():
    many = list(range(1, 1001))
    with pytest.raises(UsageError, match="1000000000 cases; the limit"):
        expand_table({"op": "matmul", "M": many, "N": many, "K": many})


VOCABULARY = "M=2 M=[3] B=2 dtype=i8 dtype=f16 out=i8 out=f16 acc=f16 shift=3 shift=8 bias=row"
words = st.sampled_from([*VOCABULARY.split(), "transa=1", "matmul", "B=\u0663", "K=", *"=,[]"])


@given(st.lists(words | st.text(max_size=4), max_size=4))
def test_any_text_is_refused_or_has_an_id_that_parses_back(extra):
    try:
        cases = expand_text(" ".join(["matmul M=1 N=2 K=3", *extra]))
    except UsageError:
        return
    for case in cases:
        assert parse_case(case.id).workload == case.workload
