"""What this machine has: its CPU, the cores that a run may use, and its memory."""

import hashlib
import os
import platform
from collections.abc import Collection
from functools import cache
from pathlib import Path

import psutil

from ..core.errors import UsageError
from . import cgroups

_CPUS = Path("/sys/devices/system/cpu")
# IREE_TASK_TOPOLOGY_MAX_GROUP_COUNT: IREE's task executor takes no more workers.
MAX_THREADS = 256


@cache
def cpu_identity() -> tuple[str, tuple[str, ...]]:
    """The CPU's model and its features."""
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    numbers = ("cpu family", "model", "CPU implementer", "CPU part")
    detail = ", ".join(f"{name} {fields[name]}" for name in numbers if name in fields)
    features = fields.get("flags") or fields.get("Features", "")
    return f"{fields.get('model name', platform.machine())} ({detail})", (
        *sorted(features.split()),
    )


def cpu_digest() -> str:
    return hashlib.sha256(repr(cpu_identity()).encode()).hexdigest()[:16]


def choose_cpus(threads: int | None) -> tuple[int, ...]:
    """One CPU for each thread, on one NUMA node. The default is all its physical cores."""
    nodes: dict[str, dict[str, list[int]]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        folder = _CPUS / f"cpu{cpu}"
        node = next((path.name for path in folder.glob("node[0-9]*")), "")
        core = _read(folder / "topology/thread_siblings_list") or str(cpu)
        nodes.setdefault(node, {}).setdefault(core, []).append(cpu)
    cores = list(max(nodes.values(), key=len).values())
    # Every core gets one thread before any gets a second.
    order = sorted((rank, cpu) for core in cores for rank, cpu in enumerate(core))[:MAX_THREADS]
    if threads is None:
        threads = min(len(cores), _cpu_quota())
    elif not 1 <= threads <= len(order):
        raise UsageError(
            f"--threads {threads}: a run stays on one NUMA node, where it may use 1 to {len(order)}"
        )
    return tuple(cpu for _, cpu in order[:threads])


def caches_of(cpu: int) -> list[tuple[str, int]]:
    """Each cache of a CPU, from L1 on: the CPUs that share it, and its size in bytes."""
    folders = sorted((_CPUS / f"cpu{cpu}").glob("cache/index[0-9]"))
    sizes = ((_read(x / "shared_cpu_list"), _read(x / "size").removesuffix("K")) for x in folders)
    return [(sharing, int(size) << 10) for sharing, size in sizes if size.isdigit()]


def cache_bytes(cpus: Collection[int]) -> int | None:
    """The total size of these CPUs' last-level caches, or None if Linux does not report it."""
    return sum(dict(each[-1] for each in map(caches_of, cpus) if each).values()) or None


def usable_cpu_count() -> int:
    return min(len(os.sched_getaffinity(0)), _cpu_quota())


def available_memory() -> int:
    return int(min(psutil.virtual_memory().available, cgroups.memory_left()))


def _cpu_quota() -> int:
    """A container's share in whole CPUs. More threads than that would be throttled."""
    return max(1, int(min(cgroups.cpu_quota(), MAX_THREADS)))


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""
