"""Runs the commands of one build, and keeps both their log and a script that repeats them."""

import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..ir.sources import Source
from ..process.processes import Finished, timed_out
from ..toolchain.context import Context
from .artifact import BUILD_SCRIPT, LOG_FILE, SOURCE_FILE


class BuildSteps:
    def __init__(self, folder: Path, context: Context) -> None:
        self.folder, self._context = folder, context
        self._began = time.perf_counter()
        self._append(BUILD_SCRIPT, '#!/bin/sh\nset -e\ncd "$(dirname "$0")"\n')
        (folder / BUILD_SCRIPT).chmod(0o755)
        self.log("")

    @property
    def elapsed_s(self) -> float:
        return round(time.perf_counter() - self._began, 3)

    @property
    def script(self) -> bytes:
        return (self.folder / BUILD_SCRIPT).read_bytes()

    def restore_script(self, script: bytes) -> None:
        """Drop the commands of an attempt that failed. The log keeps them."""
        (self.folder / BUILD_SCRIPT).write_bytes(script)

    def write_source(self, source: Source) -> None:
        for name, content in {**source.objects, SOURCE_FILE: source.content}.items():
            (self.folder / name).write_bytes(content)

    def log(self, text: str) -> None:
        self._append(LOG_FILE, text)

    def record(self, command: Sequence[str]) -> None:
        self.record_shell(shlex.join(command))

    def record_shell(self, line: str) -> None:
        self._append(BUILD_SCRIPT, f"{line}\n")

    def run(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
        finished = self.attempt(command, environment)
        return finished.require_success("compile-error", self._context.settings.timeout).stdout

    def attempt(self, command: Sequence[str], environment: Mapping[str, str] | None) -> Finished:
        """Only a timeout raises."""
        timeout_s = self._context.settings.timeout
        self.log(f"$ {shlex.join([Path(command[0]).name, *command[1:]])}\n")
        finished = self._context.processes.run(
            command, timeout_s, cwd=self.folder, environment=environment
        )
        self.log(finished.stdout + finished.stderr)
        if finished.returncode is None:
            raise timed_out(finished.program, timeout_s)
        return finished

    def _append(self, name: str, text: str) -> None:
        with (self.folder / name).open("a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
