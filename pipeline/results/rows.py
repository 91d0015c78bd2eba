"""A row of results.json. docs/results.md documents each field."""

import statistics
from typing import Any, Literal

import msgspec
from msgspec import Struct

from ..core.errors import Status
from ..core.labels import Label
from ..core.tensors import Outputs
from ..core.variants import STANDARD_VARIANTS, KernelParameters, Role

FAILURES: tuple[Status, ...] = ("wrong", "compile-error", "run-error", "timeout")
NOT_INDEPENDENT = "not independently checked"

# The names in a row's `figures`.
CORE_SHARE, RECONFIGURE = "core_percent_of_peak", "reconfigure_us"

CheckLevel = Literal["binary", "simulation", "final-ir", "tiling"]


class Build(Struct, frozen=True, kw_only=True):
    flags: list[str]
    # Whether IREE packed the operands of the contractions in its own code, on a CPU.
    data_tiling: bool | None = None
    # What the compiler took the device to be.
    device: dict[str, str]
    binary_sha256: str
    code_bytes: int
    compile_s: float
    cached: bool = False
    # The compiler's count of dispatches. A dispatch inside a loop counts once.
    dispatches: int | None = None
    # Whether it replays recorded commands, read from the binary.
    replays_commands: bool | None = None
    # The distinct tile sizes that IREE chose for the dispatches.
    tile_sizes: list[str] = []
    # If timing needs a second binary, that binary's extra flags and its digest.
    timing_flags: list[str] = []
    timing_binary_sha256: str | None = None
    # A digest of the CPU that compiled it, if it was compiled for that very CPU.
    host_cpu: str | None = None
    # What the runtime must be told, for the row's `runtime`.
    runtime_flags: list[str] = []
    # The parameters that `tune` stored, for each problem whose kernel was built with them.
    tuned: dict[str, KernelParameters] = {}
    # What each problem's kernel was built with, whether tuned, set by hand or by default.
    kernel_parameters: dict[str, KernelParameters] = {}


class Device(Struct, frozen=True, kw_only=True):
    name: str
    arch: str
    # The theoretical bandwidth of the device's memory.
    peak_gbs: float | None


class Usage(Struct, frozen=True, kw_only=True):
    """How much of one device memory is used, in bytes."""

    used: int
    capacity: int


class Timeline(Struct, frozen=True, kw_only=True):
    """The longest traced program of the kernel that takes the most time."""

    kernel: str
    time_us: float
    # For each pipe, a digit for each equal part of that time: 0 is idle, and 9 always busy.
    pipes: dict[str, str]


class Estimate(Struct, frozen=True, kw_only=True):
    """A modelled time. Compute and DMA overlap, so the total is less than the sum of its parts."""

    total_us: float
    compute_us: float
    dma_us: float
    fixed_us: float
    limit: Literal["compute", "dma", "fixed"]
    dma_bytes: int
    clock_ghz: float
    bandwidth_gbs: float
    # The error band. None outside the range that the model was fitted and validated on.
    band_us: tuple[float, float] | None
    extrapolated: bool
    outside_data: str
    # False if no measured time stands behind the model. Such a time fails no gate.
    is_validated: bool = True
    # How long each pipe of one core is busy, the busiest first.
    pipes_us: dict[str, float] = {}
    timeline: Timeline | None = None


class LowerBound(Struct, frozen=True, kw_only=True):
    """The roofline's bound on the time. It is no estimate: real runs take a multiple of it."""

    time_us: float
    # None where the device's rate for the type is not known.
    compute_us: float | None
    memory_us: float


class Roofline(Struct, frozen=True, kw_only=True):
    """A measured row against the ceilings that were measured on its machine."""

    percent: float
    limit: Literal["compute", "cache", "memory"]
    # Operations for each byte that a call must read or write.
    intensity: float
    # None for work whose operations are not counted, or are too few to matter.
    compute_type: str | None
    peak_gflops: float | None
    memory_gbs: float
    # The bandwidth over a working set of this row's size, if main memory's would be the limit.
    working_set_gbs: float | None
    # Faster than the machine can be, so something in the measurement is wrong.
    is_fault: bool


class Rewrite(Struct, frozen=True, kw_only=True):
    """How many of a module's contractions, attentions and marked functions became ukernels."""

    taken: int
    # The place of each op that was left to IREE, and the reason.
    left: list[str]
    # The place of each op that was taken, and its kernel.
    places: list[str] = []


class DispatchTime(Struct, frozen=True, kw_only=True):
    name: str
    # How often it runs in one call of the module, and the total time of those runs.
    calls: int
    time_us: float


class Check(Struct, frozen=True, kw_only=True):
    fill: str
    calls: int
    wrong_calls: int
    max_error: float
    max_share_of_bound: float
    # The norm of the errors over that of the reference.
    relative_error: float | None = None


class Flakes(Struct, frozen=True, kw_only=True):
    """Of the calls that --flakes added: those that were wrong or crashed."""

    calls: int
    failures: int
    # For the share of calls that fail, at 95%.
    interval: tuple[float, float]


class Phases(Struct, frozen=True, kw_only=True):
    """The parts of a host total, in microseconds."""

    upload: float
    launch: float
    wait: float
    read_back: float

    @property
    def total(self) -> float:
        return self.upload + self.launch + self.wait + self.read_back


class Samples(Struct, frozen=True, kw_only=True):
    fill: str
    seed: int
    warmup: int
    # A list for each load. The loads of a case's rows pair up by index.
    device_us: list[list[float]]
    host_total_us: list[float]
    host_phases_us: list[Phases] = []

    @property
    def load_medians_us(self) -> list[float]:
        return [statistics.median(calls) for calls in self.device_us]


class Speedup(Struct, frozen=True, kw_only=True):
    ratio: float
    interval: tuple[float, float] | None
    loads: int


class Change(Struct, frozen=True, kw_only=True):
    """A change in time. Positive is slower."""

    percent: float
    interval: tuple[float, float] | None


class RuntimeComparison(Struct, frozen=True, kw_only=True):
    device_wall: Change
    host_total: Change | None
    pairs: int


class Row(Struct, frozen=True, kw_only=True):
    case: str
    op: str
    params: dict[str, Any]
    target: str
    variant: str
    role: Role = "baseline"
    runtime: str
    threads: int
    cache: str
    config: dict[str, Any]
    status: Status
    message: str = ""
    checked: CheckLevel | None = None
    ukernels_used: list[str] = []
    timing: Literal["measured", "modelled"] | None = None
    time_us: float | None = None
    host_total_us: float | None = None

    ukernel_kind: Literal["tuned", "fallback"] | None = None
    speedup: Speedup | None = None
    vs_prebuilt: RuntimeComparison | None = None
    host_phases_us: Phases | None = None
    gflops: float | None = None
    flops: int = 0
    bytes: int = 0
    outputs: Outputs = "caller-owned"
    engine: str | None = None
    intermittent: bool = False
    unexpected_pass: bool = False
    folder: str | None = None
    build: Build | None = None
    checks: list[Check] = []
    samples: Samples | None = None
    arithmetic: str = "ieee"
    plan: list[dict[str, str | int]] = []
    resources: dict[str, Usage] = {}
    counts: dict[str, int] = {}
    model: Estimate | None = None
    lower_bound: LowerBound | None = None
    # What IREE's tools would be given to time it.
    run_flags: list[str] = []
    # The machine that ran this row, if a merge or a cluster made it differ from the run's.
    machine: dict[str, Any] | None = None
    family: str | None = None
    reference: str = "numpy"
    rewrite: Rewrite | None = None
    gbs: float | None = None
    fits_in_cache: bool | None = None
    roofline: Roofline | None = None
    dispatch_times: list[DispatchTime] = []
    device: Device | None = None
    # In a run of several builds of IREE: its `version`, and the run's `runtime` for this one.
    iree: dict[str, str] = {}
    # Short digests of what it was made from, by name.
    sources: dict[str, str] = {}
    labels: tuple[Label, ...] = ()
    # What follows from its time, for the history.
    figures: dict[str, float] = {}
    flakes: Flakes | None = None

    def __post_init__(self) -> None:
        # The first release stored no roles, and had only baselines beside the standard variants.
        if standard := STANDARD_VARIANTS.get(self.variant):
            msgspec.structs.force_setattr(self, "role", standard.role)

    @property
    def lacks_independence(self) -> bool:
        """Whether it was checked only against another build by IREE."""
        return self.reference == "iree" and self.checked is not None

    @property
    def percent_of_peak(self) -> float | None:
        """The row's bandwidth as a percentage of its device's theoretical peak."""
        peak = self.device and self.device.peak_gbs
        return 100 * self.gbs / peak if peak and self.gbs else None
