"""The host's ceilings. Each is measured when it is first needed, and then kept for a day."""

import contextlib
import dataclasses
import hashlib
import json
import time
from pathlib import Path

from ...core.assets import UKERNELS
from ...core.errors import RowError
from ...core.files import digest_files, write_atomically
from ...core.variants import CUSTOM
from ...matrix.jobs import Job
from ...process.host import cache_bytes, cpu_identity
from ...targets import HOST
from ...toolchain.context import Context
from ...toolchain.iree import bundled_toolchain
from ...toolchain.settings import Settings
from ...workloads.cases import Case
from ..evaluation import evaluate_in_scratch
from ..planning import RunPlan
from .probes import Peak, Probe, Sweep

# The probes for each type, of which the fastest counts. A 16-bit float is summed in f32.
_PEAKS = {
    "f32": ("f32",),
    "f64": ("f64",),
    "bf16": ("f32", "bf16"),
    "f16": ("f32",),
    "i8": ("i8",),
    "i32": ("i32",),
}
COMPUTE_TYPES = tuple(_PEAKS)
_NEEDED_FEATURES = {"bf16": "avx512_bf16"}
# CPU features, by Linux's names, that multiply a type faster than any of our probes.
_UNPROBED_FEATURES = {
    "bf16": ("amx_bf16", "bf16", "sme"),
    "f16": ("amx_fp16", "avx512_fp16", "asimdhp", "sme"),
    "i8": ("amx_int8", "i8mm", "sme"),
    "f32": ("sve", "sme"),
}
SMALLEST_SWEEP = 64 << 10
_MIN_MEMORY_SWEEP, _MAX_MEMORY_SWEEP = 256 << 20, 2 << 30
_KEPT_S = 24 * 3600
_PROBE_SETTINGS = Settings(budget=0.4, loads=4, check_runs=2, tuning=False)


class Ceilings:
    """A probe that cannot run raises RowError."""

    def __init__(self, context: Context) -> None:
        self.report, self.threads = context.report, len(context.cpus)
        self._context = dataclasses.replace(
            context, settings=_PROBE_SETTINGS, toolchain=bundled_toolchain()
        )
        # A run measures each at most twice: when it is first needed, and once more afresh.
        self._fresh: dict[tuple[Probe, bool], float | RowError] = {}
        self._features = cpu_identity()[1]
        self.cache_bytes = cache_bytes(context.cpus)
        # The power of two from eight times the cache on.
        wanted = 1 << (8 * (self.cache_bytes or 1) - 1).bit_length()
        self.memory_sweep = min(max(wanted, _MIN_MEMORY_SWEEP), _MAX_MEMORY_SWEEP)

    def gflops(self, dtype: str, afresh: bool = False) -> float:
        usable = (x for x in _PEAKS[dtype] if _NEEDED_FEATURES.get(x) in (None, *self._features))
        return max(self._rate(Peak(each, self.threads), afresh) for each in usable)

    def gbs(self, working_set: int, afresh: bool = False) -> float:
        """The bandwidth at the next lower power of two, since a smaller set is never slower."""
        size = min(max(1 << working_set.bit_length() - 1, SMALLEST_SWEEP), self.memory_sweep)
        probes = (Sweep(kernel, size, self.threads) for kernel in ("read", "copy", "add"))
        return max(self._rate(probe, afresh) for probe in probes)

    def unprobed_feature(self, dtype: str) -> str | None:
        known = _UNPROBED_FEATURES.get(dtype, ())
        # Without VNNI, a nibble times a byte has an instruction of twice the rate.
        if dtype == "i8" and not {"avx512_vnni", "avx_vnni"} & {*self._features}:
            known += ("avx2",)
        return next((name for name in known if name in self._features), None)

    def _rate(self, probe: Probe, afresh: bool) -> float:
        """A busy machine only ever lowers a rate, so the best of the day counts."""
        file = self._file(probe)
        kept = 0.0
        with contextlib.suppress(OSError, ValueError):
            kept = float(file.read_text()) if time.time() - file.stat().st_mtime < _KEPT_S else 0.0
        if kept and not afresh:
            return kept
        if (probe, afresh) not in self._fresh:
            try:
                self._fresh[probe, afresh] = self._measure(probe)
            except RowError as error:
                self.report(f"a ceiling could not be measured, so rows lack a roofline: {error}")
                self._fresh[probe, afresh] = error
        if isinstance(rate := self._fresh[probe, afresh], RowError):
            raise rate
        if rate > kept:
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, str(rate).encode())
        return max(rate, kept)

    def _file(self, probe: Probe) -> Path:
        kernels = digest_files(UKERNELS, UKERNELS.glob("cpu/*"))
        key = json.dumps([cpu_identity(), self._context.cpus, repr(probe), kernels], sort_keys=True)
        return (
            self._context.cache.folder / "ceilings" / hashlib.sha256(key.encode()).hexdigest()[:32]
        )

    def _measure(self, probe: Probe) -> float:
        """The rate of the probe's fastest call, in GFLOP/s or GB/s."""
        case = Case.of(probe)
        self.report(f"measuring a ceiling: {case}")
        plan = RunPlan([Job(case, HOST.name, CUSTOM, {})], programs={case: probe})
        (row,) = evaluate_in_scratch(plan, self._context)
        if row.samples is None:
            raise RowError(row.status, f"{case}: {row.message}")
        return probe.work / min(map(min, row.samples.device_us)) / 1e3
