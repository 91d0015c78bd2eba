"""Digests of what a row is made from, which tell later whether any of it has changed."""

import hashlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from ..core.files import digest_file
from ..importing.opened import UserProgram
from ..ir.sources import SOURCE_DIGESTS
from ..targets.artifact import SOURCE_FILE
from ..targets.building import own_code
from ..targets.rewriting import LOWERED_FILE
from ..targets.user_flags import anchor_paths
from .stages import RowPlan

# They tell one edit from another, and guard against no forgery.
_DIGITS = 12


def given_sources(plan: RowPlan) -> dict[str, str]:
    """What is known before anything is compiled."""
    source, weights = plan.module.source, plan.module.signature.weights
    digests = {SOURCE_FILE: _digest(source.content), "ukbench": _own_digest()}
    digests |= {name: _digest(content) for name, content in source.objects.items()}
    if kernel := plan.job.variant.kernel:
        digests |= {f"kernel/{name}": digest[:_DIGITS] for name, digest in kernel.digests.items()}
    flags = [flag for flag in plan.job.config.get("flags", ()) if "dump" not in flag]
    if named := anchor_paths(flags)[1]:
        digests["the files that flags name"] = _digest(repr(named).encode())
    if weights:
        digests["weights"] = _file_digest(Path(weights))
    if isinstance(plan.workload, UserProgram):
        # A bundle's files stayed on the machine that built it.
        for file in () if plan.precompiled else plan.job.case.files:
            digests[file.name] = _digest(f"{digests.get(file.name)}{_file_digest(file)}".encode())
        for index, array in enumerate(plan.workload.given):
            if array is not None:
                flat = np.ascontiguousarray(array).reshape(-1)
                digests[f"input {index}"] = _digest(flat.view(np.uint8).data)
    return digests


def kernel_sources(plan: RowPlan) -> dict[str, str]:
    """The rewritten module, and the sources of the kernels that the row links.

    Those of an object that the user's module brings along are listed beside that module.
    """
    source, digests = plan.module.source, {}
    records = sorted(plan.folder.glob(f"*{SOURCE_DIGESTS}"))
    if source.path:
        records += [source.path.with_name(x).with_suffix(SOURCE_DIGESTS) for x in source.objects]
    for record in filter(Path.is_file, records):
        for line in record.read_text(errors="replace").splitlines():
            digest, _, name = line.partition("  ")
            digests[name] = digest[:_DIGITS]
    if (plan.folder / LOWERED_FILE).exists():
        digests[LOWERED_FILE] = _file_digest(plan.folder / LOWERED_FILE)
    return digests


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


@cache
def _own_digest() -> str:
    return _digest(repr([sorted(each.items()) for each in own_code()]).encode())


def _file_digest(path: Path) -> str:
    if not path.is_file():
        return ""
    stat = path.stat()
    return _digest_once(path.absolute(), (stat.st_ino, stat.st_size, stat.st_ctime_ns))


@lru_cache(maxsize=64)
def _digest_once(path: Path, _version: object) -> str:
    """The rows of a case share its files, and a model's weights are large."""
    return digest_file(path)[:_DIGITS]
