"""Keeps an iree-benchmark-module warm, and lets it run only during its turns."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from ..process.processes import Finished, timed_out
from ..toolchain.context import Context

# At this level of logging, Google Benchmark writes a line before and after each repetition.
_VERBOSE, _LOG_LINE, _END_OF_CALL = "--v=2", b"-- LOG(2): ", b"Ran in "


class PausedBenchmark:
    def __init__(self, command: Sequence[str], folder: Path, context: Context) -> None:
        self._name, self._context = Path(command[0]).name, context
        self._process = context.processes.start(
            [*command, _VERBOSE],
            context.cpus,
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        self._lines: list[bytes] = []
        self._open_line = b""
        self._calls_ended, self._is_paused, self._has_ended = 0, False, False

    def take_turn(self, calls: int, call_s: float) -> range:
        """The numbers of that many calls in a row, none of which a pause has cut in two."""
        first = self._calls_ended + self._is_paused
        self._process.send_signal(signal.SIGCONT)
        # Reading each line as it comes would take a core from every call.
        time.sleep((first - self._calls_ended + calls - 1) * call_s)
        self._read_until(first + calls, call_s)
        self._pause()
        return range(first, first + calls)

    def finish(self, calls: int, call_s: float) -> str:
        """Let it make the rest of its `calls`, and return what it printed beside its log."""
        self._process.send_signal(signal.SIGCONT)
        self._read_until(calls + 1, call_s)
        output = b"\n".join([*self._lines, self._open_line]).decode(errors="replace")
        finished = Finished(self._name, self._process.wait(), "", output)
        self._context.processes.require_open()
        finished.require_success("run-error", self._context.settings.timeout)
        return output

    def close(self) -> None:
        self._context.processes.stop(self._process)
        self._pipe.close()

    def _pause(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        if self._process.returncode is None:
            os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self._is_paused = True
        while self._read(0):
            pass

    def _read_until(self, calls_ended: int, call_s: float) -> None:
        timeout_s = self._context.settings.timeout + 10 * call_s
        deadline = time.monotonic() + timeout_s
        while self._calls_ended < calls_ended and not self._has_ended:
            before = self._calls_ended
            self._read(max(deadline - time.monotonic(), 0))
            if self._calls_ended > before:
                deadline = time.monotonic() + timeout_s
            elif time.monotonic() > deadline:
                raise timed_out(self._name, timeout_s)

    def _read(self, timeout_s: float) -> bool:
        if not select.select([self._pipe], [], [], timeout_s)[0]:
            return False
        chunk = os.read(self._pipe.fileno(), 1 << 16)
        *lines, self._open_line = (self._open_line + chunk).split(b"\n")
        self._calls_ended += sum(_LOG_LINE + _END_OF_CALL in line for line in lines)
        self._lines += [line for line in lines if _LOG_LINE not in line]
        self._has_ended = not chunk
        return bool(chunk)
