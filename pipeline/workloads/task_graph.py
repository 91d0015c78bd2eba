"""An op that is a graph of many tasks, each of which is a call of a function in its module."""

from abc import abstractmethod

from ..core.errors import UsageError
from .base import Workload

# Twice the largest named case. IREE's compile time grows faster than the graph.
MAX_TASKS = 8192
_TASKS_IN_A_TIMEOUT = 1024


class TaskGraph(Workload):
    @property
    @abstractmethod
    def task_count(self) -> int: ...

    @property
    def time_allowance(self) -> float:
        return max(self.task_count / _TASKS_IN_A_TIMEOUT, 1)

    def require_task_limit(self) -> None:
        if self.task_count > MAX_TASKS:
            raise UsageError(f"the graph has {self.task_count} tasks; the limit is {MAX_TASKS}")
