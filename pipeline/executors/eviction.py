"""Empties the caches of some CPUs, by reading a larger buffer on each."""

import os
from functools import cache

import numpy as np

from ..core.buffers import fresh_buffer
from ..core.tensors import Array
from ..process.host import caches_of

# A cache does not always drop its oldest line, so a sweep of its own size would leave some.
_SWEEP_FACTOR = 4
_UNKNOWN_CACHE_BYTES = 64 << 20
_LINE_BYTES = 64


@cache
def _sweeps(cpus: tuple[int, ...]) -> dict[int, Array]:
    """A byte of each line that a CPU must read. A cache that they share is swept by one."""
    sizes, seen = {}, set[tuple[str, int]]()
    for cpu in cpus:
        caches = {*caches_of(cpu)} or {("", _UNKNOWN_CACHE_BYTES)}
        sizes[cpu] = _SWEEP_FACTOR * max((size for _, size in caches - seen), default=0)
        seen |= caches
    buffer = fresh_buffer((max(sizes.values()),), np.uint8)
    # Pages that were never written are all the same page.
    buffer.fill(1)
    return {cpu: buffer[:size:_LINE_BYTES] for cpu, size in sizes.items() if size}


def evict(cpus: tuple[int, ...]) -> None:
    """Reading leaves no dirty lines, whose write-back the next call would pay for."""
    own = os.sched_getaffinity(0)
    for cpu, lines in _sweeps(cpus).items():
        os.sched_setaffinity(0, {cpu})
        lines.max()
    os.sched_setaffinity(0, own)
