"""The limits of this process's control groups, v1 or v2. A group is held to its ancestors' too."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def cpu_quota() -> float:
    """In CPUs, or infinite."""
    quotas = [math.inf]
    for folder in _groups("cpu"):
        v1 = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = _read(folder / "cpu.max").split() or v1
        quotas += [int(quota) / int(period)] if quota.isdigit() else []
    return min(quotas)


def memory_left() -> float:
    """In bytes, or infinite."""
    left = [math.inf]
    for folder in _groups("memory"):
        limit = _read(folder / "memory.max") or _read(folder / "memory.limit_in_bytes")
        # Not the group's whole usage, which counts cached files that the kernel would drop.
        usage = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
        held = sum(int(usage.get(x, 0)) for x in ("anon", "shmem"))
        held_v1 = sum(int(usage.get(x, 0)) for x in ("total_rss", "total_shmem"))
        left += [max(int(limit) - (held_v1 or held), 0)] if limit.isdigit() else []
    return min(left)


def _groups(controller: str) -> Iterator[Path]:
    """The folder of the process's group, and those of the ancestors that are visible."""
    entries = (line.split(":", 2) for line in _read(_PROCESS / "cgroup").splitlines())
    # The one hierarchy of v2 names no controller.
    paths = {name: path for _, names, path in entries for name in names.split(",")}
    is_v1 = controller in paths
    own = PurePosixPath(paths.get(controller if is_v1 else "", "/"))
    for line in _read(_PROCESS / "mountinfo").splitlines():
        fields, _, source = (part.split() for part in line.partition(" - "))
        is_ours = source[0] == "cgroup" and controller in source[-1].split(",")
        if is_ours if is_v1 else source[0] == "cgroup2":
            root, mount = map(_unescaped, fields[3:5])
            # A container often has only its own group mounted.
            inside = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (Path(mount, x) for x in (inside, *inside.parents) if ".." not in x.parts)


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
