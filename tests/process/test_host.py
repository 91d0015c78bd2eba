"""The cores that a run may use."""

import os
import subprocess

import pytest

from support import TOOLS
from ukbench import UsageError
from ukbench.process import host


def test_a_large_node_is_used_up_to_irees_limit(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(300)))
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    monkeypatch.setattr(host.cgroups, "_PROCESS", tmp_path)
    assert [len(host.choose_cpus(threads)) for threads in (96, None)] == [96, 256]
    with pytest.raises(UsageError, match="1 to 256"):
        host.choose_cpus(257)


@pytest.mark.parametrize("beyond", [0, 1])
def test_the_limit_is_the_runtimes_own(beyond):
    cpus = ",".join(["0"] * (host.MAX_THREADS + beyond))
    line = [TOOLS / "iree-run-module", f"--task_topology_cpu_ids={cpus}", "--dump_task_topologies"]
    finished = subprocess.run(line, capture_output=True, text=True, check=False)
    assert ("too many CPUs" in finished.stdout + finished.stderr) == bool(beyond)
