"""What it takes to run a case from its final IR: its buffers, its launches, and which programs."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from ...core.tensors import TensorType

SCHEDULE_FILE = "schedule.json"


class ScheduledLaunch(Struct, frozen=True):
    kernel: str
    buffers: list[str]
    scalars: list[int]
    programs: int
    # Those that run from the final IR, beside a sample of so many others.
    edges: list[int] = []
    others: int = 0

    @property
    def count(self) -> int:
        return min(len(self.edges) + self.others, self.programs)

    def chosen(self, rng: random.Random) -> Sequence[int]:
        if self.count == self.programs:
            return range(self.programs)
        drawn = rng.sample(range(self.programs), self.count)
        return sorted([*self.edges, *[x for x in drawn if x not in self.edges][: self.others]])


class Schedule(Struct, frozen=True):
    # The shape and the type of each, by name.
    temporaries: dict[str, tuple[tuple[int, ...], str]]
    launches: list[ScheduledLaunch]
    # What is wrong with the IR, if its trace has shown it.
    fault: str = ""

    @property
    def is_whole(self) -> bool:
        return all(each.count == each.programs for each in self.launches)

    def describe_sample(self) -> str:
        chosen, programs = Counter[str](), Counter[str]()
        for each in self.launches:
            chosen[each.kernel] += each.count
            programs[each.kernel] += each.programs
        least = min(programs, key=lambda name: chosen[name] / programs[name])
        whole = f"{chosen.total():,} of its {programs.total():,} programs ran from the final IR"
        return whole + f" ({chosen[least]:,} of {least}'s {programs[least]:,})" * (
            len(programs) > 1
        )

    @property
    def temporary_types(self) -> dict[str, TensorType]:
        return {name: TensorType(*each) for name, each in self.temporaries.items()}

    def save(self, folder: Path) -> None:
        (folder / SCHEDULE_FILE).write_bytes(msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return msgspec.json.decode((folder / SCHEDULE_FILE).read_bytes(), type=cls)
