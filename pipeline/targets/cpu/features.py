"""Makes --iree-llvmcpu-target-cpu-features do what users mean by it.

IREE takes no features beside `host`. And when it picks a ukernel it sees only that `+avx2` is in
its list, not that `-avx2` follows. So the features are worked out here, and listed in full.
"""

import re
from collections.abc import Sequence

from ...toolchain.context import Context
from .processor import device_flags, resolve_processor

_FLAG = "--iree-llvmcpu-target-cpu-features="
# For each feature, those that need it directly. Any of them would turn it on again.
_NEEDED_BY = {
    "sse3": "ssse3|sse4a",
    "ssse3": r"sse4\.1",
    "sse4.1": r"sse4\.2",
    "sse4.2": "avx",
    "avx": "avx2|fma4?|f16c|xop|vpclmulqdq",
    "avx2": "avx512f|avx[a-z].*|vaes|sha512|sm[34]",
    "fma": "avx512f",
    "f16c": "avx512f",
    "avx512f": r"avx512.*|avx10.*",
    "avx512bw": r"avx512(bf16|bitalg|fp16|vbmi2?)|avx10.*",
    "amx-tile": "amx-.*",
    "sve": "sve.*",
    "sme": "sme.*",
}


def with_explicit_features(
    cpu: str, flags: Sequence[str], context: Context
) -> tuple[str, list[str]]:
    """The CPU's name and the user's flags, as IREE must be given them."""
    asked = [x.removeprefix(_FLAG) for x in flags if x.startswith(_FLAG)][-1:]
    changes = [x.strip() for text in asked for x in text.split(",") if x.strip()]
    hidden = {x[1:] for x in changes if x.startswith("-")}
    if not hidden and (cpu != "host" or changes in ([], ["host"])):
        return cpu, list(flags)
    named = [x for x in flags if not x.startswith(_FLAG)]
    features = set(resolve_processor([*device_flags(cpu), *named], context).features)
    features |= {x.removeprefix("+") for x in changes if not x.startswith("-")}
    for name in hidden:
        _remove(name, features)
    listed = [f"+{x}" for x in sorted(features)] + [f"-{x}" for x in sorted(hidden)]
    # A CPU's name would bring its features back.
    others = [x for x in named if not x.startswith("--iree-llvmcpu-target-cpu=")]
    return "generic", [*others, _FLAG + ",".join(listed)]


def _remove(name: str, features: set[str]) -> None:
    features.discard(name)
    if pattern := _NEEDED_BY.get(name):
        for dependent in [x for x in features if re.fullmatch(pattern, x)]:
            _remove(dependent, features)
