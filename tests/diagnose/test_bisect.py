"""The builds and the repositories are real. The times are planted."""

import math
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ukbench
from support import CHECKOUT, command, stand_in_toolchain
from ukbench.diagnose.bisect.judging import level_of
from ukbench.diagnose.bisect.search import search
from ukbench.gate.findings import Change
from ukbench.history.series import History, Run, Series, Step
from ukbench.matrix.identity import Identity
from ukbench.reports.labels import bisect_command

NAIVE = (CHECKOUT / "examples/naive.c").read_text()
CASE = "matmul M=4 N=4 K=4"
MINE = {"kernels": "mine.c", "ukernels": "mine"}


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def commit(text, file="mine.c"):
    if not Path(".git").exists():
        git("init", "--initial-branch=main")
    Path(file).write_text(text)
    git("add", file)
    git("commit", "--no-gpg-sign", "--allow-empty", "--message=Change it")
    return git("rev-parse", "HEAD")


def costing(cost):
    """Each cost is another binary."""
    return NAIVE.replace("{\n", f'{{\n  __asm__ volatile(".rept {cost}\\nnop\\n.endr");\n', 1)


def change(ratio, margin=0.005):
    percent, *ends = (100 * (ratio * math.exp(x) - 1) for x in (0, -margin, margin))
    verdict = "slower" if percent > 5 else "same"
    return Change(metric="device wall", verdict=verdict, percent=percent, interval=(*ends,))


@pytest.fixture
def timed(monkeypatch):
    """The pairs of costs that were timed."""
    pairs = []

    def retime(_self, sides, *_):
        texts = ((side.folder / "kernel/mine.c").read_text() for side in sides)
        pairs.append([int(re.search(r"rept (\d+)", text)[1]) for text in texts])
        return [change(pairs[-1][1] / pairs[-1][0])]

    monkeypatch.setattr("ukbench.gate.retiming.Retimer.retime", retime)
    return pairs


@given(st.integers(2, 200), st.randoms(use_true_random=False))
def test_the_span_is_as_narrow_as_the_commits_that_run_allow(count, random):
    start, end = sorted(random.choices(range(1, count), k=2))
    levels = ["good"] * start + ["between"] * (end - start) + ["bad"] * (count - end)
    skipped = {x for x in range(1, count - 1) if random.random() < 0.2}
    asked = []

    def level_of(place):
        asked.append(place)
        return "skipped" if place in skipped else levels[place]

    span = search(count, level_of)
    assert span.good == max({*range(start)} - skipped)
    assert span.bad == min({*range(end, count)} - skipped)
    assert len({*asked} - skipped) <= 2 * count.bit_length() + len(skipped) and len(
        {*asked}
    ) == len(asked)


def test_a_step_is_found_through_noise_and_never_made_up():
    generator, whole = random.Random(0), change(1.1)

    def trial(noise):
        step = generator.randrange(1, 65)

        def level(place):
            own, rounds = 1.1 if place >= step else 1, []
            while (found := level_of(rounds, whole)) == "noisy" and len(rounds) < 3:
                ratios = (x * math.exp(generator.gauss(0, noise)) for x in (own, 1.1 / own))
                rounds.append(tuple(change(x, 2 * noise) for x in ratios))
            return found

        span = search(65, level)
        return span.bad - span.good == 1, span.good < step <= span.bad

    assert sum(map(all, (trial(0.02) for _ in range(200)))) >= 195
    assert (
        sum(is_single and not holds for is_single, holds in (trial(0.2) for _ in range(200))) <= 20
    )


def test_a_slowdown_is_found_past_broken_commits_and_the_checkout_stays(timed, capsys):
    texts = [costing(100), costing(100) + "\n", costing(101), "broken", costing(101) + "\n"]
    commits = [commit(text) for text in (*texts, costing(111), costing(110))]
    git("bisect", "start", commits[-1], commits[1])
    Path("mine.c").write_text("my edit")
    before = git("status", "--porcelain=v2", "--branch"), git("bisect", "log")
    line = f"bisect {commits[0]} {commits[-1]} {CASE} --kernel mine.c --ukernels mine"
    found = command(line, capsys)
    assert (found.status, found.out.splitlines()[-1]) == (0, commits[5])
    assert "is skipped: compile-error" in found.err and "so it was not timed" in found.err
    assert timed[-1] == [101, 111]
    assert (git("status", "--porcelain=v2", "--branch"), git("bisect", "log")) == before


def test_a_change_in_two_commits_gives_its_range_and_an_interrupt_loses_nothing(timed):
    commits = [commit(costing(cost)) for cost in (100, 110, 120, 121)]

    def interrupt(line):
        if "is between" in line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ukbench.bisect(commits[0], "HEAD", CASE, **MINE, progress=interrupt)
    timed.clear()
    found = ukbench.bisect(commits[0], "HEAD", CASE, **MINE)
    assert (found.outcome, found.last_good, found.first_bad) == ("spread", commits[0], commits[2])
    assert timed == [[100, 120], [120, 121], [100, 120]]


def test_a_wrong_result_is_followed_into_the_branch_that_brought_it():
    good = commit(NAIVE)
    git("switch", "--create", "branch")
    culprit = commit(NAIVE.replace("k = 0", "k = 1"))
    commit("", "later")
    git("switch", "main")
    git("merge", "--no-ff", "--no-gpg-sign", "--no-edit", "branch")
    found = ukbench.bisect(good, "HEAD", CASE, **MINE)
    assert (found.outcome, found.first_bad, found.failure[:5]) == ("found", culprit, "wrong")


def test_iree_is_built_in_a_clone_of_its_own(tmp_path):
    tools = stand_in_toolchain(tmp_path / "tools")
    fault = (
        (tools / "iree-compile")
        .read_text()
        .replace("\n\n", '\ncase "$*" in *mlir*) exit 1; esac\n')
    )
    commits = [
        commit(x, "iree-compile") for x in ((tools / "iree-compile").read_text(), fault, fault)
    ]
    Path("build").mkdir()
    build = f"mkdir -p build && cp {tools}/* build && cat iree-compile > build/iree-compile"
    found = ukbench.bisect(commits[0], "HEAD", CASE, ukernels="off", build=build)
    assert (found.first_bad, [*Path("build").iterdir()]) == (commits[1], [])
    with pytest.raises(ukbench.UsageError, match=r"(?s)GOOD does not build.*status 7.*no cmake"):
        ukbench.bisect(commits[0], "HEAD", CASE, build="echo no cmake; exit 7")


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ("HEAD~ HEAD", "no row that can be timed has another binary"),
        ("HEAD HEAD~", "BAD comes before GOOD"),
        ("HEAD main", "the same commit"),
        ("nowhere HEAD", "GOOD nowhere: this clone has no such commit"),
    ],
)
def test_ends_that_cannot_be_bisected_are_refused(ends, message, capsys):
    commit("one")
    commit("other")
    refused = command(f"bisect {ends} {CASE} --ukernels off", capsys)
    assert (refused.status, message in refused.err) == (2, True)


def test_a_step_in_a_history_has_the_command_for_its_row():
    config = '{"cpu": "generic", "flags": ["--a=b c"]}'
    row = Identity(
        case=CASE,
        target="cpu",
        variant="off",
        runtime="prebuilt",
        threads=2,
        cache="warm",
        config_json=config,
    )
    series = Series(row, "", "measured", "time_us", np.array([0, 2]), np.ones(2))
    history = History([Run(digit * 40, "") for digit in "123"], [series])
    assert bisect_command(Step(series, 2, 100, 106), history) == (
        f"ukbench bisect {'1' * 12} {'3' * 12} {CASE} --ukernels=off --threads=2 "
        "--config=cpu=generic '--compile-flag=--a=b c' --threshold=3"
    )
    assert bisect_command(Step(series, 2, 106, 100), history) == ""


WRONG = NAIVE.replace("sum = 0", "sum = 1")


def merge(branch):
    git("merge", "--no-gpg-sign", "--no-ff", "--message=Merge it", branch)
    return git("rev-parse", "HEAD")


def test_a_commit_that_lacks_good_is_never_blamed():
    commit(WRONG)
    git("checkout", "-b", "fix")
    good = commit(NAIVE)
    git("checkout", "main")
    for text in "abc":
        commit(text, "README")
    merge("fix")
    bad = commit(WRONG + "\n")
    assert ukbench.bisect(good, bad, CASE, **MINE).first_bad == bad


def test_another_fault_that_was_reverted_is_not_blamed():
    stray = NAIVE.replace("{\n", "{\n  c[UK_M * UK_N] = 0;\n", 1)
    commits = [commit(x) for x in (NAIVE, NAIVE + "\n", stray, NAIVE, WRONG)]
    assert ukbench.bisect(commits[0], commits[-1], CASE, **MINE).first_bad == commits[-1]


def test_a_branch_is_searched_though_its_tip_does_not_build():
    good = commit(NAIVE)
    git("checkout", "-b", "side")
    bad = commit(WRONG)
    commit(WRONG + '#include "later.h"\n')
    git("checkout", "main")
    commit("", "later.h")
    assert ukbench.bisect(good, merge("side"), CASE, **MINE).first_bad == bad


def test_a_modelled_slowdown_is_followed():
    matrix = """[suites.default]
    targets = ["npu1-sim"]
    variants = ["off"]
    configs = [{{ cols = {} }}]
    cases = ["matmul M=N=K=128 dtype=bf16"]
    """
    commits = [commit(matrix.format(cols), "m.toml") for cols in (4, 4, 1, 1)]
    found = ukbench.bisect(commits[0], commits[-1], matrix="m.toml")
    assert (found.first_bad, found.whole.metric) == (commits[2], "modelled time")
