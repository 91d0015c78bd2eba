"""What makes a row the same row in another run, and a machine the same kind of machine."""

import hashlib
import json
from typing import Any

from msgspec import Struct

from ..core.parameters import format_values
from ..results.file import Results
from ..results.rows import Row
from ..targets import TARGETS
from .jobs import Job


class Identity(Struct, frozen=True, kw_only=True, order=True):
    case: str
    target: str
    variant: str
    runtime: str
    threads: int
    cache: str
    # As JSON with sorted keys, so that an identity can be hashed.
    config_json: str = "{}"

    @property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads(self.config_json)
        return config

    def __str__(self) -> str:
        config = f" [{format_values(self.config)}]" if self.config else ""
        runtimes = TARGETS[self.target].runtimes if self.target in TARGETS else ()
        # Only a choice other than the target's default is worth naming.
        runtime = f" {self.runtime}" if self.runtime in runtimes[1:] else ""
        cache = f" {self.cache}" if self.cache != "warm" else ""
        return f"{self.case} on {self.target}{config}: {self.variant}{runtime}{cache}"


def identity_of(row: Row) -> Identity:
    return Identity(
        case=row.case,
        target=row.target,
        variant=row.variant,
        runtime=row.runtime,
        threads=row.threads,
        cache=row.cache,
        config_json=json.dumps(row.config, sort_keys=True),
    )


def key_of(row: Row | Job) -> Identity:
    """An identity without the threads and the cache mode, which a job does not know."""
    return Identity(
        case=str(row.case),
        target=row.target,
        variant=str(row.variant),
        runtime=row.runtime,
        threads=0,
        cache="warm",
        config_json=json.dumps(dict(row.config), sort_keys=True),
    )


def is_simulated(target: str) -> bool:
    """A stored row may name a target that is not registered, which counts as a real device."""
    return target in TARGETS and TARGETS[target].runner.is_simulated


def is_host(target: str) -> bool:
    return target in TARGETS and TARGETS[target].runner.is_host


def machine_class(results: Results, row: Row) -> str:
    """Never the host's name, so that throw-away runners of one kind are one machine.

    Empty for a row that runs on no device: its figures are the same on any machine.
    """
    if is_simulated(row.target):
        return ""
    machine = row.machine or results.machine
    features = hashlib.sha256(" ".join(machine.get("features", ())).encode()).hexdigest()[:8]
    name = f"{machine.get('cpu')}, features {features}, {machine.get('logical_cpus')} CPUs"
    device = row.device.name if row.device else row.target
    return name if is_host(row.target) else f"{name}, {device}"


def metrics_of(row: Row) -> dict[str, float]:
    """The figures that are tracked. Lower is better for each but a share of the peak."""
    figures = {
        "time_us": row.time_us,
        "host_total_us": row.host_total_us,
        **{f"{name} bytes": usage.used for name, usage in row.resources.items()},
        **row.counts,
        **row.figures,
    }
    return {name: value for name, value in figures.items() if value is not None}
