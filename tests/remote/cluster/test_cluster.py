"""With real worker processes on the loopback address."""

import contextlib
import os
import shutil
import signal
import socket
import time
from pathlib import Path

import distributed
import pytest

import ukbench
from support import QUICK, SMALL, command, reproduce
from ukbench.remote.cluster import tasks

CASES = "matmul M=24,25,26 N=20 K=36 dtype=f32"


@contextlib.contextmanager
def cluster_of_two():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # The scheduler serves HTTP even without a dashboard, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def lab():
    with cluster_of_two() as client:
        yield client


@pytest.fixture
def lab_to_break():
    with cluster_of_two() as client:
        yield client


def test_the_matrix_is_spread_and_a_case_stays_together(lab):
    Path("own.mlir").write_text("""!t = tensor<8xf32>
func.func @main(%a: !t) -> !t {
  %b = arith.mulf %a, %a : !t
  return %b : !t
}""")
    options = {"ukernels": "off,custom", "scheduler": lab.scheduler.address, "roofline": False}
    results = ukbench.run(["own.mlir", CASES], out="out", **options, **QUICK)
    assert (results.exit_status(), results.complete) == (0, True)
    jobs = ukbench.list_jobs(["own.mlir", CASES], ukernels="off,custom")
    assert [(x.case, x.variant) for x in results.rows] == [(x.case.id, x.variant) for x in jobs]
    names = [row.machine["name"] for row in results.rows]
    assert names[::2] == names[1::2]
    assert len(set(names)) == 2
    assert all(row.speedup for row in results.rows[1::2])
    assert reproduce(results.rows[-1]).returncode == 0
    missing = ukbench.run(SMALL, target="cuda", out="out", **options).rows
    assert {(x.status, "no usable GPU" in x.message) for x in missing} == {("unavailable", True)}


def test_a_worker_that_dies_costs_a_retry(lab_to_break):
    lab = lab_to_break
    workers = lab.run(lambda dask_worker: (dask_worker.name, os.getpid())).values()
    lines = []

    def kill_the_first_to_time(line):
        lines.append(line)
        for name, pid in workers:
            if f"({name}): matmul" in line and sum("): matmul" in x for x in lines) == 1:
                os.kill(pid, signal.SIGKILL)

    options = {"ukernels": "off", "roofline": False, "progress": kill_the_first_to_time}
    results = ukbench.run(CASES, scheduler=lab.scheduler.address, out="out", **options, **QUICK)
    assert [row.status for row in results.rows] == ["ok"] * 3
    assert sum("trying again" in line for line in lines) == 1


def test_nothing_else_runs_on_a_worker_while_it_times(lab):
    def span(seconds):
        began = time.monotonic()
        time.sleep(seconds)
        return began, time.monotonic()

    def alone():
        with tasks.whole_worker():
            return span(1)

    options = {"workers": [next(iter(lab.nthreads()))], "pure": False}
    others = [lab.submit(span, 0.5, **options)]
    timings = [lab.submit(alone, **options) for _ in range(2)]
    time.sleep(0.7)
    others += [lab.submit(span, 0.1, **options) for _ in range(4)]
    spans = lab.gather([*timings, *others])
    for own in spans[:2]:
        assert all(x is own or x[1] <= own[0] or own[1] <= x[0] for x in spans)


def test_a_scheduler_that_is_not_there_is_bad_input(capsys, monkeypatch):
    monkeypatch.setattr("ukbench.remote.cluster.connecting._CONNECT_S", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        status, _, err = command(f"run {SMALL} --scheduler {address}", capsys)
    assert (status, f"no Dask scheduler at {address}" in err) == (2, True)
    assert not Path("ukbench-results").exists()


def test_a_worker_with_other_kernels_is_left_out(lab, monkeypatch):
    shutil.copytree(tasks.UKERNELS, "edited")
    Path("edited/cpu/matmul.h").write_text("// An edit.")
    monkeypatch.setattr(tasks, "UKERNELS", Path("edited"))
    (row,) = ukbench.run(SMALL, ukernels="custom", scheduler=lab.scheduler.address, out="out").rows
    assert (row.status, "it has ukbench" in row.message) == ("unavailable", True)
