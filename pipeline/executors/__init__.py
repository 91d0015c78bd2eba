"""Runs a compiled module or a baseline in a child process, checking and timing each call."""

from .base import Executor, Load, Request
from .tools import ToolsExecutor
from .worker import WorkerExecutor

__all__ = ["Executor", "Load", "Request", "ToolsExecutor", "WorkerExecutor"]
