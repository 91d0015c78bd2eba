"""Reaches a scheduler. Nothing imports Dask before this does."""

import contextlib
from collections.abc import Iterator
from functools import partial

from ...core.errors import UsageError
from ...core.packages import installed_version
from ...runner.running import Evaluator
from ...toolchain.context import Context

_CONNECT_S = 20


@contextlib.contextmanager
def connect(address: str, context: Context) -> Iterator[Evaluator]:
    if not installed_version("distributed"):
        raise UsageError("--scheduler needs Dask: install ukbench[cluster]")
    from distributed import Client

    from .spreading import spread

    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False, name="ukbench")
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"there is no Dask scheduler at {address}: {error}") from None
    with contextlib.closing(client):
        if not client.nthreads():
            raise UsageError(f"the scheduler at {address} has no workers")
        context.report(f"{len(client.nthreads())} workers at {address}")
        yield partial(spread, client)
