import math
from pathlib import Path

import pytest

from ukbench.process import cgroups, host

V2 = "30 20 0:26 {root} {mount} rw - cgroup2 cgroup2 rw"
V1 = """31 20 0:27 {root} {mount}/cpu rw shared:9 - cgroup cgroup rw,cpu,cpuacct
32 20 0:28 {root} {mount}/memory rw - cgroup cgroup rw,memory
33 20 0:29 / {mount}/unified rw - cgroup2 cgroup2 rw"""
IN_V1 = "5:cpuset:/\n4:cpu,cpuacct:/jobs/7\n3:memory:/jobs/7\n0::/"


@pytest.mark.parametrize(
    ("mounts", "root", "groups", "files", "cpus", "memory"),
    [
        (V2, "/", "0::/", {}, math.inf, math.inf),
        (V2, "/", "0::/", {"cpu.max": "150000 100000", "memory.max": "900"}, 1.5, 900),
        (
            V2,
            "/",
            "0::/jobs/7",
            {
                "jobs/7/cpu.max": "max 100000",
                "jobs/cpu.max": "200000 100000",
                "jobs/8/cpu.max": "1000 100000",
                "jobs/7/memory.max": "800",
                "jobs/memory.max": "1000",
                "jobs/memory.stat": "anon 300\nfile 600\nshmem 50",
            },
            2,
            650,
        ),
        (
            V1,
            "/",
            IN_V1,
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/jobs/7/cpu.cfs_quota_us": "300000",
                "cpu/jobs/7/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/jobs/memory.limit_in_bytes": "1000",
                "memory/jobs/memory.stat": "rss 0\ntotal_rss 400\ntotal_cache 500",
            },
            3,
            600,
        ),
        (
            V1,
            "/jobs/7",
            IN_V1,
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            0.5,
            math.inf,
        ),
    ],
    ids=["none", "v2 container", "v2 nested", "v1 nested", "v1 container"],
)
def test_the_tightest_limit_of_the_own_group_and_its_ancestors_holds(
    mounts, root, groups, files, cpus, memory, monkeypatch
):
    mount = Path("c group").absolute()
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(f"{text}\n")
    Path("cgroup").write_text(groups)
    Path("mountinfo").write_text(mounts.format(root=root, mount=str(mount).replace(" ", r"\040")))
    monkeypatch.setattr(cgroups, "_PROCESS", Path())
    assert (cgroups.cpu_quota(), cgroups.memory_left()) == (cpus, memory)
    assert host.available_memory() <= memory
    assert 1 <= host.usable_cpu_count() <= max(cpus, 1)
