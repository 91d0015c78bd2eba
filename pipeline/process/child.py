"""Calls functions in another Python process, where a crash or a hang does no harm."""

import gc
import importlib
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import ParamSpec, TypeVar

import psutil

from ..core.errors import RowError, Status, UsageError
from .forking import PRELOAD_S, serve_forks
from .processes import Process, Processes, describe_exit, timed_out

P = ParamSpec("P")
R = TypeVar("R")

# Time to import a large library on a busy machine, which --timeout should not count.
_START_UP_S = 60
# Only a baseline needs OpenBLAS's threads, which spin for a while when they start.
_NO_BLAS_THREADS = {"OPENBLAS_NUM_THREADS": "1"}
_FORKS = "forks"


class ChildModule:
    """Stands in for a module that is too heavy, or too fragile, to import in this process.

    Import the real module under TYPE_CHECKING. Its functions can then be passed to `Child.call`,
    and the type checker sees their real signatures.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> SimpleNamespace:
        return SimpleNamespace(__module__=self._name, __name__=function)


class Child:
    """`role` names the child in messages. If it crashes, the row gets `status`.

    The modules in `preload` are imported before the first call. Children that need no
    `environment` of their own are forked from a server, which imports them only once.
    """

    def __init__(
        self,
        processes: Processes,
        role: str,
        status: Status,
        cpus: Collection[int] | None = None,
        environment: Mapping[str, str] | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        self._processes, self._role, self._status = processes, role, status
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the child
        self._taken = 0
        self._connection, theirs = Pipe()
        command, descriptor = [sys.executable, "-P", "-m", __name__], theirs.fileno()
        self._process: Process
        with theirs:
            if environment:
                # Libraries read it as they are imported, and their threads survive no fork.
                streams = {"stdout": self._log, "stderr": self._log, "pass_fds": [descriptor]}
                self._process = processes.start(
                    [*command, str(descriptor), *preload], cpus, environment, **streams
                )
            else:
                descriptors = [descriptor, self._log.fileno()]
                self._process = processes.fork(
                    [*command, _FORKS, *preload], cpus, _NO_BLAS_THREADS, descriptors
                )

    def call(
        self, timeout_s: float, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Call a module-level function in the child, which imports it by its name."""
        try:
            self._process.send_signal(signal.SIGCONT)
            name = f"{function.__module__}:{function.__name__}"
            self._connection.send((name, args, kwargs, timeout_s))
            reply: R | Exception = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._cause_of_death(timeout_s) from None
        # BLAS and OpenMP threads spin after a call, and would slow whoever is timed next.
        self._process.send_signal(signal.SIGSTOP)
        if isinstance(reply, RowError | UsageError):
            raise reply
        if isinstance(reply, Exception):
            raise RowError(self._status, str(reply))
        return reply

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def _cause_of_death(self, timeout_s: float) -> RowError:
        returncode = self._process.wait()
        self._processes.require_open()
        if returncode == -signal.SIGALRM:
            return timed_out(self._role, timeout_s)
        return RowError(self._status, describe_exit(self._role, returncode, self.output()))

    @property
    def resident_bytes(self) -> int:
        return int(psutil.Process(self._process.pid).memory_info().rss)

    def output(self, start: int = 0) -> str:
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size - start, start).decode(errors="replace")

    def take_output(self) -> str:
        """What it has printed since this was last called."""
        start, self._taken = self._taken, os.fstat(self._log.fileno()).st_size
        return self.output(start)

    def kill(self) -> None:
        self._processes.stop(self._process)

    def close(self) -> None:
        self.kill()
        self._connection.close()
        self._log.close()


def limit_time(seconds: float) -> None:
    """In a child: die if this much time passes before the next call. Works inside native code."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _serve(connection: Connection, preload: Sequence[str] = ()) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    limit_time(PRELOAD_S)
    # Imports make next to no garbage, and collecting takes a third of PyTorch's.
    gc.disable()
    for module in preload:
        importlib.import_module(module)
    limit_time(0)
    while True:
        function, args, kwargs, timeout_s = connection.recv()
        limit_time(timeout_s + _START_UP_S)
        try:
            callee = pkgutil.resolve_name(function)
            if not gc.isenabled():
                gc.freeze()
                gc.enable()
            reply = callee(*args, **kwargs)
        except (RowError, UsageError) as error:
            reply = error
        except Exception as error:
            traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            reply = RuntimeError(f"{type(error).__name__}: {first_line}")
        limit_time(0)
        connection.send(reply)


if __name__ == "__main__":
    if sys.argv[1] == _FORKS:
        serve_forks(sys.argv[2:], _serve)
    else:
        _serve(Connection(int(sys.argv[1])), sys.argv[2:])
