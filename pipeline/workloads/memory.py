"""Refuses a case that would not fit in memory, before any of it is allocated."""

from ..core.errors import RowError
from ..process.host import available_memory
from . import Workload

# This covers a worker process, and the slices of the inputs that a reference widens.
_FIXED_BYTES = 256 << 20


def memory_needed(workload: Workload, baselines: bool = False) -> int:
    """The peak memory in bytes. Rows that do not fit together run one at a time."""
    # Each input exists three times: in a file, in a device buffer, and packed.
    inputs = 3 * sum(each.nbytes for each in workload.signature.inputs)
    return _FIXED_BYTES + inputs + workload.working_bytes(baselines)


def require_memory(workload: Workload, baselines: bool = False) -> None:
    needed, free = memory_needed(workload, baselines), available_memory()
    if needed > free:
        raise RowError(
            "unavailable",
            f"it needs about {needed / 2**30:,.1f} GiB of memory; {free / 2**30:.1f} GiB is free",
        )
