"""Starts children as forks of a process that has done their imports.

Those take longer than most children's work. multiprocessing's fork server would import the user's
main script again in every child.
"""

import contextlib
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe

from ..core.errors import RowError

# Prefixes of the environment variables that a process reads only at start-up.
_START_UP_VARIABLES = ("LD_", "PYTHON", "MALLOC_", "OPENBLAS_")
# Time for several children to import large libraries at once, on a busy machine.
PRELOAD_S = 600
_GUARD = threading.Lock()
# Fork servers, by their command and start-up variables. Each ends when this process does.
_servers: dict[object, tuple[subprocess.Popen[bytes], socket.socket]] = {}


class Forked:
    """A forked child with Popen's interface. It gets the calling thread's CPUs and policy."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], descriptors: Sequence[int]
    ) -> None:
        self.returncode: int | None = None
        self._waiting = threading.Lock()
        self._status, theirs = Pipe()
        try:
            with theirs, _GUARD:
                socket.send_fds(
                    _server(command, environment), [b"."], [theirs.fileno(), *descriptors]
                )
            place = os.sched_getaffinity(0), os.sched_getscheduler(0)
            self._status.send((os.getcwd(), dict(environment), *place))  # noqa: PTH109
            self.pid: int = self._status.recv()
        except (EOFError, OSError) as error:
            raise RowError("run-error", f"cannot start a child process: {error!r}") from None

    def wait(self) -> int:
        with self._waiting:
            if self.returncode is None:
                self.returncode = -signal.SIGKILL
                with self._status, contextlib.suppress(EOFError, OSError):
                    self.returncode = self._status.recv()
            return self.returncode or 0

    def poll(self) -> int | None:
        return self.wait() if self.returncode is not None or self._status.poll() else None

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.returncode is None:
                os.kill(self.pid, number)


def _server(command: Sequence[str], environment: Mapping[str, str]) -> socket.socket:
    fixed = sorted(item for item in environment.items() if item[0].startswith(_START_UP_VARIABLES))
    key = (*command, *fixed)
    if key not in _servers or _servers[key][0].poll() is not None:
        ours, theirs = socket.socketpair()
        with theirs:
            server = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=environment,
                start_new_session=True,
            )
        _servers[key] = server, ours
    return _servers[key][1]


def serve_forks(preload: Sequence[str], run: Callable[[Connection], None]) -> None:
    """The server, whose standard input brings each child's status, connection and log."""
    gc.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(PRELOAD_S)
    for module in preload:
        # The child that needs it will report the error.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    signal.alarm(0)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), requests.fileno())
                status, connection, log = descriptors
                _watch(Connection(status), connection, log, run)
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)


def _watch(
    status: Connection, connection: int, log: int, run: Callable[[Connection], None]
) -> None:
    """Only a parent learns how a process ended, so each child gets one that passes it on."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.close(connection)
        status.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        return
    folder, environment, cpus, policy = status.recv()
    os.setsid()
    status.send(os.getpid())
    status.close()
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.sched_setaffinity(0, cpus)
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, policy, os.sched_param(0))
    run(Connection(connection))
