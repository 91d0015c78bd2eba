"""What a user calls a case, and how often their model runs it. Neither is part of its id."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct


class Label(Struct, frozen=True, omit_defaults=True):
    """One use of a case. Two layers of one shape are one case with two labels."""

    name: str = ""
    count: int | None = None

    @property
    def calls(self) -> int:
        return self.count or 1

    @property
    def group(self) -> str:
        """The counted cases of one group add up to a total."""
        return self.name.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.name} x{self.count}".lstrip() if self.count else self.name


def add_up(labels: Iterable[Label]) -> tuple[Label, ...]:
    """One label for each name, with the sum of its counts."""
    counts: Counter[str] = Counter()
    for label in labels:
        counts[label.name] += label.count or 0
    return tuple(Label(name, count or None) for name, count in counts.items() if name or count)
