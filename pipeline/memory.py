"""Refuses a case that would not fit in memory, before any of it is allocated."""

from .errors import RowError
from .host import available_memory
from .tensors import Signature

# A worker process, and the slices of the inputs that a reference widens.
_FIXED_BYTES = 256 << 20


def memory_needed(signature: Signature, baselines: bool = False) -> int:
    """At the peak, in bytes. Rows load one at a time, so their number does not count."""
    # An input is in a file, in a device buffer and packed. A baseline may widen it to float64.
    inputs = sum(
        3 * each.nbytes + (16 * each.size if baselines else 0) for each in signature.inputs
    )
    # The reference holds each result several times over, in 64 bits.
    return _FIXED_BYTES + inputs + 40 * sum(each.size for each in signature.results)


def require_memory(signature: Signature, baselines: bool = False) -> None:
    needed, free = memory_needed(signature, baselines), available_memory()
    if needed > free:
        raise RowError(
            "unavailable",
            f"it needs about {needed / 2**30:,.1f} GiB of memory; {free / 2**30:.1f} GiB is free",
        )
