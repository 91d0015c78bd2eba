"""The MLIR that goes to a compiler: generated for a case, or a user's file."""

import codecs
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.errors import UsageError
from ..core.files import digest_file, read_limited
from ..core.tensors import Signature
from ..workloads import Workload

# Models with their weights inline reach a few hundred MiB.
MAX_SOURCE_BYTES = 2 << 30
# The suffix of a file, in sha256sum's format, that lists what an object was built from.
SOURCE_DIGESTS = ".sha256"
_OBJECT_SUFFIXES = (".o", ".obj", ".a", ".bc", ".ll", ".ptx")
_INPUT_DIALECTS = re.compile(rb"\b(stablehlo|vhlo|chlo|tosa|torch|tm_tensor|ml_program)[.\0]")
KEEP_F64 = "--iree-input-demote-f64-to-f32=false"


@dataclass(frozen=True)
class Source:
    content: bytes
    # Where a user's module came from.
    path: Path | None = None
    # The files beside it that it links, by name. They go into each row's folder with it.
    objects: Mapping[str, bytes] = field(default_factory=dict)
    # The op that it was generated from.
    workload: Workload | None = None
    # Whether it holds f64, which IREE would otherwise turn into f32.
    keeps_f64: bool = False

    @property
    def needs_conversion(self) -> bool:
        """Whether it may hold a dialect that IREE first turns into linalg. Bytecode names them."""
        return _INPUT_DIALECTS.search(self.content) is not None

    @property
    def links_files(self) -> bool:
        return b"hal.executable.object" in self.content or b"hal.dispatch.extern" in self.content

    @property
    def name(self) -> str:
        return str(self.path or "source.mlir")


@dataclass(frozen=True)
class SourceModule:
    """The module that a row compiles."""

    source: Source
    signature: Signature


def read_source(path: Path) -> Source:
    source = Source(read_limited(path, MAX_SOURCE_BYTES), path)
    if source.content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{path} is UTF-16; save it as UTF-8, which is what MLIR reads")
    if not source.links_files:
        return source
    linked = [
        file
        for file in path.parent.iterdir()
        if file.suffix in _OBJECT_SUFFIXES and b'"%s"' % os.fsencode(file.name) in source.content
    ]
    for file in linked:
        _require_current(file)
    return replace(source, objects={x.name: read_limited(x, MAX_SOURCE_BYTES) for x in linked})


def _require_current(linked: Path) -> None:
    """An object from a row's folder has the digests of its sources beside it."""
    record = linked.with_suffix(SOURCE_DIGESTS)
    for line in record.read_text(errors="replace").splitlines() if record.is_file() else ():
        digest, _, name = line.partition("  ")
        if (file := linked.parent / name).is_file() and digest_file(file) != digest:
            raise UsageError(
                f"{file} has changed since {linked.name} was built; "
                f"run sh {linked.with_name('reproduce.sh')} to build it again"
            )
