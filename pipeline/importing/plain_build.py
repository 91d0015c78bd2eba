"""IREE's plainest build of a module, which is the reference where the user gives none."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.errors import RowError
from ..core.parameters import Values
from ..core.runtimes import PREBUILT
from ..core.tensors import Array, Signature
from ..core.variants import OFF
from ..executors.tools import call_flags, checked_calls, output_flags
from ..ir.sources import Source
from ..targets import HOST
from ..targets.artifact import BINARY_FILE
from ..targets.compiler import CompileRequest
from ..toolchain.context import Context
from ..verify.datasets import map_tensor, write_tensor

# No ukernels, no packing, no instruction beyond the architecture's first, and one thread.
_CONFIG = {"cpu": "generic", "data_tiling": False}
_DEVICE = "--device=local-sync"
_SHAPES_ONLY = ("--output_max_element_count=1",)
_RESULT = re.compile(r"^result\[[0-9]+\]: hal.buffer_view\n((?:[0-9]+x)*)", re.MULTILINE)


@dataclass
class PlainBuild:
    source: Source
    folder: Path
    context: Context

    @cached_property
    def _binary(self) -> Path:
        try:
            return self._build(_CONFIG)
        except RowError:
            # Without packing, IREE fails on some modules, such as one that sums into an operand.
            return self._build({**_CONFIG, "data_tiling": True})

    def _build(self, config: Values) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        request = CompileRequest(self.source, OFF, PREBUILT, HOST.with_defaults(config), folder)
        HOST.compiler.compile(request, self.context)
        return folder / BINARY_FILE

    def results(self, signature: Signature, inputs: Sequence[Array]) -> list[Array]:
        found = []
        for function, results in checked_calls(signature).items():
            with self._run(signature, function, inputs, output_flags(results)) as (folder, _):
                pairs = [(folder / f"output{i}.bin", signature.results[i]) for i in results]
                if any(file.stat().st_size != tensor.nbytes for file, tensor in pairs):
                    raise RowError(
                        "unsupported", "a result's size depends on the data; give --input files"
                    )
                found += [map_tensor(*pair).copy() for pair in pairs]
        return found

    def result_shapes(self, signature: Signature, inputs: Sequence[Array]) -> list[tuple[int, ...]]:
        found = []
        for function in checked_calls(signature):
            with self._run(signature, function, inputs, _SHAPES_ONLY) as (_, printed):
                found += [tuple(map(int, x.split("x")[:-1])) for x in _RESULT.findall(printed)]
        return found

    @contextlib.contextmanager
    def _run(
        self, signature: Signature, function: str, inputs: Sequence[Array], flags: Sequence[str]
    ) -> Iterator[tuple[Path, str]]:
        timeout_s = self.context.settings.timeout
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            folder = Path(name)
            for index, array in enumerate(inputs):
                write_tensor(folder / f"input{index}.bin", array)
            for index in signature.stored_results:
                (folder / f"poison{index}.bin").write_bytes(
                    b"\xff" * signature.results[index].nbytes
                )
            try:
                tool = self.context.toolchain.tool("iree-run-module")
                call = [f"--module={self._binary}", _DEVICE, *flags]
                call += call_flags(signature, Path(), function)
                finished = self.context.processes.run([tool, *call], timeout_s, cwd=folder)
                finished.require_success("run-error", timeout_s)
            except RowError as error:
                advice = "check the sizes, or give --input and --expected files"
                message = f"the reference, IREE's plainest CPU build, failed ({advice}): {error}"
                raise RowError(error.status, message) from None
            yield folder, finished.stdout
