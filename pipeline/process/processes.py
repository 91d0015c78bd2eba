"""Starts every child process, and makes sure that none outlives the run."""

import contextlib
import os
import re
import signal
import subprocess
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..core.errors import RowError, Status
from .forking import Forked

_MAX_DIAGNOSTIC = 600

Process = subprocess.Popen[bytes] | Forked


@dataclass(frozen=True)
class Finished:
    program: str
    # None if the time limit ended it.
    returncode: int | None
    stdout: str
    stderr: str

    def require_success(self, status: Status, timeout_s: float) -> Self:
        if self.returncode is None:
            raise timed_out(self.program, timeout_s)
        if self.returncode != 0:
            raise RowError(
                status, describe_exit(self.program, self.returncode, self.stderr), self.stderr
            )
        return self


def timed_out(program: str, timeout_s: float) -> RowError:
    return RowError("timeout", f"{program} did not finish within {timeout_s:g} s (see --timeout)")


def describe_exit(program: str, returncode: int, output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = (
        line
        for line in lines
        if re.search(r"error:|^Unknown |Assertion|; .*;", line, re.IGNORECASE)
    )
    diagnostic = next(errors, lines[0] if lines else "")[:_MAX_DIAGNOSTIC]
    # pip's launchers and shells pass a signal on as 256 - N and 128 + N.
    number = next((n for n in (-returncode, 256 - returncode, returncode - 128) if 0 < n < 32), 0)
    if number and returncode != 255:
        crash = f"{program} was killed by {signal.Signals(number).name}"
        return f"{crash}: {diagnostic}" if diagnostic else crash
    return diagnostic or f"{program} exited with status {returncode}"


@contextlib.contextmanager
def _as_timed_thread(cpus: Collection[int]) -> Iterator[None]:
    """Give the calling thread the CPUs and the scheduling policy for a child to inherit.

    IREE's caller, once woken, spins until the worker that woke it has moved on. If it has just
    preempted that worker, both wait for the scheduler's next tick, which adds up to 4 ms to a
    call. A SCHED_BATCH thread does not preempt on waking.
    """
    with contextlib.ExitStack() as restore:
        restore.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, cpus)
        # Some sandboxes know only the default policy.
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _start_watchdog(process: Process) -> subprocess.Popen[bytes]:
    """Kills the child's group when its pipe closes, as it does even if this process is killed."""
    command = ["/bin/sh", "-c", 'read -r _; kill -s KILL -- "-$0"', str(process.pid)]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )


class Processes:
    """Safe to use from several threads. Closing it kills what runs, and cancels its callers."""

    def __init__(self) -> None:
        # Each child with its watchdog.
        self._running: dict[Process, subprocess.Popen[bytes]] = {}
        self._guard = threading.Lock()
        self._closed = False

    def start(
        self,
        command: Sequence[str | Path],
        cpus: Collection[int] | None = None,
        environment: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen[bytes]:
        """`cpus` is for a child that will be timed."""
        with self._guard, _as_timed_thread(cpus) if cpus else contextlib.nullcontext():
            self.require_open()
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    env={**os.environ, **(environment or {})},
                    start_new_session=True,
                    **options,
                )
            except OSError as error:
                message = f"cannot run {command[0]}: {error.strerror}"
                raise RowError("unavailable", message) from None
            self._running[process] = _start_watchdog(process)
        return process

    def fork(
        self,
        server: Sequence[str],
        cpus: Collection[int] | None,
        environment: Mapping[str, str],
        descriptors: Sequence[int],
    ) -> Forked:
        with self._guard, _as_timed_thread(cpus) if cpus else contextlib.nullcontext():
            self.require_open()
            process = Forked(server, {**os.environ, **environment}, descriptors)
            self._running[process] = _start_watchdog(process)
        return process

    def stop(self, process: Process) -> None:
        """Kill a child and whatever it started."""
        with self._guard:
            if process in self._running:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with self._running.pop(process) as watchdog:
                    watchdog.kill()
        process.wait()

    def run(self, command: Sequence[str | Path], timeout_s: float, **options: Any) -> Finished:
        process = self.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        try:
            stdout, stderr = process.communicate(timeout=timeout_s)
            returncode: int | None = process.returncode
        except subprocess.TimeoutExpired:
            self.stop(process)
            stdout, stderr = process.communicate()
            returncode = None
        finally:
            self.stop(process)
        self.require_open()
        texts = (output.decode(errors="replace") for output in (stdout, stderr))
        return Finished(Path(command[0]).name, returncode, *texts)

    def require_open(self) -> None:
        """A child that `close` killed did not fail, so its row must not say that it did."""
        if self._closed:
            raise CancelledError

    def close(self) -> None:
        with self._guard:
            self._closed = True
            running = list(self._running)
        for process in running:
            self.stop(process)
