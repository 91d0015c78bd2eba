"""-k and a rule's `match` read their words as a typed case does."""

from pathlib import Path

import pytest

import ukbench
from support import command
from ukbench.matrix.matching import matches

ATTENTION = "attention H=4 S=16 D=16"
MATMUL = "matmul M=1 N=16 K=1000 dtype=bf16"
DECODE = "attention Sq=1 Sk=32 D=8 causal=true"


@pytest.mark.parametrize(
    ("case", "taken", "left"),
    [
        (ATTENTION, ["attention S=16", "sdpa seq_len=8,16"], ["S=8", "M=16", "S=many"]),
        ("attention Sq=16 Sk=32 D=16", ["Sq=16"], ["S=16", "S=32"]),
        (ATTENTION, ["causal=false", "is-causal=no Hkv=4 mask=none"], ["causal=true", "Hkv=1"]),
        (f"{ATTENTION} causal=true", ["causal=1", "causal=bottom_right"], ["causal=false"]),
        (MATMUL, ["M = 1", "m=[1, 16]", "M=1, N=16", "K=1_000"], ["M = 16", "K=100"]),
        (MATMUL, ["bfloat16", "type=BF16 acc=f32 transb=0 B=1"], ["f16", "acc=bf16", "B=2"]),
        ("stream kernel=copy size=1MiB dtype=f32", ["size=1024KiB"], ["size=1MB"]),
        ("add n=64", ["a=[64]", "numel=64"], ["a=[8,8]"]),
        ("paged_attention case=CaseSmall1", ["context=33", "case=casesmall1"], ["case=Case1"]),
    ],
)
def test_words_match_as_cases_are_parsed(case, taken, left):
    parsed = ukbench.parse_case(case)
    assert [words for words in taken + left if matches(parsed, words)] == taken


@pytest.mark.parametrize("name", ["run", "add", "list", "tune", "bundle -o rows.ukb"])
def test_one_causal_query_that_would_see_only_the_first_key_is_refused(name, capsys):
    status, _, err = command(f"{name} {DECODE}", capsys)
    assert (status, "causal=bottom_right" in err, [*Path().iterdir()]) == (2, True, [])


def test_other_sizes_and_stored_cases_keep_their_meaning():
    others = ["attention Sq=2 Sk=32 D=8 causal=true", "attention S=1 D=8 causal=true"]
    assert len(ukbench.list_jobs(others, ukernels="off")) == 2
    Path("tracked.toml").write_text(f'[suites.default]\ncases = ["{DECODE}"]\n')
    ukbench.bundle(ukernels="off", output="rows.ukb")
    (row,) = ukbench.run("rows.ukb", check_only=True, out="out").rows
    assert (row.status, row.flops, "bottom_right" in row.message) == ("ok", 4 * 8, True)
    assert ukbench.parse_case(row.case).id == row.case
