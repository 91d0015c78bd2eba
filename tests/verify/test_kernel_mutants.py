"""A few of the faults that benchmarks/kernel_mutants.py plants in the real kernels."""

import importlib

import pytest

from support import CHECKOUT


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    return [*map(importlib.import_module, ("kernel_faults", "kernel_mutants"))]


def test_every_edit_still_applies(scripts):
    kernels = CHECKOUT / "ukernels/cpu"
    assert [x for x in scripts[0].MUTANTS if x.old not in (kernels / x.file).read_text()] == []


@pytest.mark.parametrize(
    ("case", "kind", "matters"),
    [
        ("ROWS", "TAIL", True),
        ("FLASH", "RESCALE", True),
        pytest.param("FLASH", "HARMLESS", False, marks=pytest.mark.full),
        pytest.param("PAGED", "INDEX", True, marks=pytest.mark.full),
        pytest.param("PACKED", "NARROW", True, marks=pytest.mark.full),
    ],
)
def test_a_mutant_is_caught_if_it_changes_an_output(case, kind, matters, scripts):
    faults, mutants = scripts
    wanted = getattr(faults, case), getattr(faults, kind)
    (outcome,) = mutants.outcomes([next(x for x in faults.MUTANTS if (x.case, x.kind) == wanted)])
    assert outcome.status != mutants.UNREACHED
    assert (outcome.matters, outcome.is_caught) == (matters, matters)
