"""A seeded part of benchmarks/module_mutants.py, through the real compiler."""

import importlib

import pytest

from support import CHECKOUT


@pytest.mark.parametrize(
    ("seeds", "deepest"), [(range(5), 2), pytest.param(range(100, 130), 6, marks=pytest.mark.full)]
)
def test_no_right_program_fails_and_every_mutant_does(seeds, deepest, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    script = importlib.import_module("module_mutants")
    counts = script.count_verdicts([script.random_program(x, deepest) for x in seeds], 2)
    assert (counts.failed, counts.missed) == ([], [])
    assert counts.mutants.total() >= counts.right == len(seeds)
