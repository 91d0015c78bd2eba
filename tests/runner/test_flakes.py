from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT
from ukbench.runner.flakes import calls_to_catch, rate_interval

NAIVE = (CHECKOUT / "examples/naive.c").read_text()
# The low bits of the cycle counter are too regular alone.
CHANCE = "(__builtin_readcyclecounter() * 0x9E3779B97F4A7C15ull >> 32) % {} == 0"


def run(text, flakes):
    Path("mine.c").write_text(text)
    options = {"kernels": "mine.c", "ukernels": "mine", "threads": 1, "check_only": True}
    return ukbench.run("matmul M=1 N=1 K=4", flakes=flakes, **options).rows[0]


def test_the_count_of_calls_misses_such_a_flake_once_in_100_times():
    assert (1 - 1 / 500) ** calls_to_catch(500) <= 0.01 < (1 - 1 / 500) ** (calls_to_catch(500) - 1)


def test_the_interval_is_clopper_and_pearsons():
    assert rate_interval(0, 100) == pytest.approx((0, 1 - 0.025**0.01))
    assert rate_interval(5, 20) == pytest.approx((0.0866, 0.4910), abs=1e-4)


def test_a_sound_kernel_gets_a_limit_on_its_rate():
    row = run(NAIVE, 500)
    assert (row.status, row.flakes.calls, row.flakes.failures) == ("ok", 2301, 0)
    assert "0 of 2,301 repeats failed, so under 1 in 624" in row.message


def test_a_rare_wrong_result_is_caught_and_its_rate_estimated():
    row = run(NAIVE.replace("sum = 0", f"sum = {CHANCE.format(500)}"), 5000)
    assert (row.status, row.intermittent) == ("wrong", True)
    assert row.flakes.interval[0] / 2 < 1 / 500 < 2 * row.flakes.interval[1]


def test_it_goes_on_after_a_crash():
    trap = f"{{\n  if ({CHANCE.format(100)}) __builtin_trap();\n"
    row = run(NAIVE.replace("{\n", trap, 1), 400)
    assert (row.status, row.flakes.failures > 1) == ("run-error", True)


def test_a_fault_that_builds_up_within_a_load_is_caught():
    text = NAIVE.replace("{\n", "{\n  static int calls;\n  ++calls;\n", 1)
    row = run(text.replace("sum = 0", "sum = calls % 100 == 0"), 500)
    assert (row.status, row.flakes.failures > 5) == ("wrong", True)
