"""Shards merge only into a run without holes."""

from pathlib import Path

import pytest

import ukbench
from support import command

CASES = "matmul M=8,9 N=8 K=8"
OPTIONS = {"cases": CASES, "ukernels": "off", "compile_only": True}


def shard(index, out, **options):
    ukbench.run(**{**OPTIONS, **options}, shard=f"{index}/2", out=out)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"keyword": "M=8"}, "a was run with the case matmul M=9"),
        ({"cases": "matmul M=8,10 N=8 K=8"}, "matmul M=9"),
        ({"ukernels": "off,builtin"}, "b was run with the variant builtin"),
        ({"config": {"cpu": "generic"}}, "the config"),
        ({"compile_only": False, "check_only": True}, "--compile-only"),
    ],
)
def test_shards_of_different_selections_are_refused(options, told, capsys):
    shard(1, "a"), shard(2, "b", **options)
    status, _, err = command("merge a b -o all", capsys)
    assert (status, told in err, Path("all").exists()) == (2, True, False), err


def test_whole_selections_merge_however_they_were_spelt():
    shard(1, "a"), shard(2, "b", cases="matmul M=9,8 N=8 K=8 dtype=float32")
    shard(1, "c", ukernels="builtin"), shard(2, "d", ukernels="builtin")
    merged = ukbench.merge([*"abcd"], "all")
    assert (merged.complete, len(merged.rows)) == (True, 4)


def test_bundles_that_are_shards_know_their_selection():
    for name, cases, index in (("a", CASES, 1), ("b", CASES, 2), ("c", "matmul M=8,10 N=8 K=8", 2)):
        ukbench.bundle(cases, ukernels="off", shard=f"{index}/2", output=f"{name}.ukb")
        ukbench.run(f"{name}.ukb", compile_only=True, out=name)
    assert ukbench.merge(["a", "b"], "all").complete
    with pytest.raises(ukbench.UsageError, match="different selections"):
        ukbench.merge(["a", "c"], "holes")
