"""Finds a small size at which a failure stays."""

from collections.abc import Callable


def ladder(size: int) -> list[int]:
    """Ascending. A fault at an edge needs some whole tiles, or the same rest after them."""
    steps = [1 << power for power in range(1, size.bit_length())]
    sizes = {1, 3, *(x for step in steps for x in (step, step + 1, step + size % step))}
    return sorted(each for each in sizes if each < size)


def smallest(size: int, fails: Callable[[int], bool]) -> int:
    """`fails` is last true for the size that is returned."""
    passing = 0
    for each in ladder(size):
        if fails(each):
            size = each
            break
        passing = each
    # The fault may begin at any size between two rungs.
    while size - passing > 1:
        middle = (size + passing) // 2
        passing, size = (passing, middle) if fails(middle) else (middle, size)
    return size
