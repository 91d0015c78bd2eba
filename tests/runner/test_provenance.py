"""A run from an edited tree is never taken for its commit's."""

import subprocess
from pathlib import Path

import pytest

import ukbench
from support import QUICK, SMALL, command
from ukbench.history.store import load_history, store_run


def git(*words):
    line = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def head():
    Path("kernel.c").write_text("committed")
    Path("out").mkdir()
    Path("out/report.md").write_text("a run moves this aside")
    git("init"), git("add", "."), git("commit", "-m", "First")
    return git("rev-parse", "HEAD")


def test_an_edited_tree_is_named_and_has_its_own_series(head, capsys):
    Path("untracked").touch()
    clean = ukbench.run(SMALL, ukernels="off", out="out", **QUICK)
    assert (clean.revision, clean.edited_files) == (head, {})
    Path("kernel.c").write_text("edited")
    line = f"run {SMALL} --ukernels off --loads 2 --loops 2 --out out --reports --history history"
    assert "uncommitted edits (kernel.c)" in command(line, capsys).err
    assert f"{head[:10]}-dirty" in Path("out/report.md").read_text()
    store_run(clean, Path("history"))
    history = load_history(Path("history"), pytest.fail)
    assert {run.commit for run in history.runs} == {head, f"{head}-dirty"}
    assert {len(series.runs) for series in history.series} == {1}


def test_a_bundle_carries_its_edits_and_other_edits_do_not_merge(head):
    for name, variant in (("a", "off"), ("b", "builtin")):
        Path("kernel.c").write_text(name)
        ukbench.bundle(SMALL, ukernels=variant, output=f"{name}.ukb")
    git("checkout", ".")
    for name in "ab":
        assert ukbench.run(f"{name}.ukb", compile_only=True, out=name).revision == f"{head}-dirty"
    with pytest.raises(ukbench.UsageError, match=r"edits.*kernel\.c"):
        ukbench.merge(["a", "b"], "both")
