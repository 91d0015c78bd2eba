"""The CPU that the compiler will generate code for, as the compiler itself resolves it."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import RowError
from ...process.host import cpu_identity
from ...toolchain.context import Context
from ..steps import BuildSteps

# Extensions that compiled arithmetic can use. A CPU's name also implies system features, which
# a hypervisor may hide without harm.
_ARITHMETIC = re.compile(
    r"sse|ssse|avx|amx|fma|f16c|bmi|lzcnt|movbe|gfni|xop|tbm|egpr|ndd|sve|sme|dotprod|i8mm|bf16|"
    r"fullfp16|fp16fml|lse"
)


@dataclass(frozen=True)
class Processor:
    name: str
    architecture: str
    features: frozenset[str]
    # As the compiler lists them, with the absent ones too. A record does not keep it.
    feature_list: str = field(default="", compare=False)

    @property
    def arithmetic(self) -> frozenset[str]:
        return frozenset(filter(_ARITHMETIC.match, self.features))

    @classmethod
    def from_record(cls, record: dict[str, str]) -> "Processor":
        return cls(record["cpu"], record["architecture"], frozenset(record["features"].split()))

    def record(self) -> dict[str, str]:
        features = " ".join(sorted(self.features))
        return {"cpu": self.name, "architecture": self.architecture, "features": features}

    def why_not_on(self, host: "Processor") -> str:
        missing = sorted(self.arithmetic - host.features)
        cause = ", ".join(missing) if self.architecture == host.architecture else "another ISA"
        own = f"{self.name} ({self.architecture})"
        return cause and f"this CPU cannot run code for {own}, which needs {cause}"


def device_flags(cpu: str) -> list[str]:
    return [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-cpu={cpu}",
    ]


def host_processor(context: Context) -> Processor:
    return resolve_processor(device_flags("host"), context)


def resolve_processor(flags: Sequence[str], context: Context) -> Processor:
    """Compile an empty module just far enough to see the target that these flags select."""
    with tempfile.TemporaryDirectory(prefix="ukbench-") as name:
        folder = Path(name)

        def ask() -> None:
            (folder / "empty.mlir").write_text("module {}\n")
            stop_early = ["--compile-to=preprocessing", "-o", "target.mlir"]
            compiler = str(context.toolchain.compiler)
            BuildSteps(folder, context).run([compiler, "empty.mlir", *flags, *stop_early])

        key = ["processor", context.toolchain.fingerprint, list(flags), cpu_identity()]
        context.cache.fill(folder, key, ask)
        fields = dict(re.findall(r'(\w+) = "([^"]*)"', (folder / "target.mlir").read_text()))
    if "target_triple" not in fields:
        raise RowError("compile-error", "the compiler flags select no llvm-cpu target")
    # Later entries override earlier ones.
    signs = {each[1:]: each[0] for each in fields.get("cpu_features", "").split(",") if each}
    return Processor(
        fields.get("cpu") or "generic",
        fields["target_triple"].partition("-")[0],
        frozenset(name for name, sign in signs.items() if sign == "+"),
        fields.get("cpu_features", ""),
    )
