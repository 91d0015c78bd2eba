"""Runs a compiled module or a baseline in a child process, checking and timing each call."""

from .base import Executor, LoadRequest, LoadResult, Turns
from .tools import ToolsExecutor
from .worker import WorkerExecutor

__all__ = ["Executor", "LoadRequest", "LoadResult", "ToolsExecutor", "Turns", "WorkerExecutor"]
