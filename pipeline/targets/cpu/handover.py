"""Makes a row's script build the same code on another machine."""

import shlex
from collections.abc import Sequence

from ...process.host import cpu_identity
from ...toolchain.context import Context
from .linux_features import linux_names
from .processor import Processor, device_flags, resolve_processor

_CPU_FLAG = "--iree-llvmcpu-target-cpu"
_HOST = f"{_CPU_FLAG}=host"


def for_same_cpu(command: Sequence[str], processor: Processor, context: Context) -> str:
    """Shell that runs `command` with this CPU's name for `host`, wherever that code can run."""
    if [word for word in command if word.startswith(_CPU_FLAG)] != [_HOST]:
        return shlex.join(command)
    # IREE puts the name's own features first, and the whole list is in the binary's bytes.
    implied = resolve_processor(device_flags(processor.name), context).feature_list
    features = processor.feature_list.removeprefix(implied).lstrip(",")
    same = f"{_CPU_FLAG}={processor.name} {_CPU_FLAG}-features={features}"
    needed = " ".join(linux_names(processor.arithmetic, cpu_identity()[1]))
    return "\n".join(
        [
            f"cpu={shlex.quote(same)}",
            f"for feature in {needed}; do",
            '  grep -qw "$feature" /proc/cpuinfo && continue',
            '  echo "This CPU lacks $feature, so IREE builds for it and not for the first." >&2',
            f"  cpu={_HOST}",
            "  break",
            "done",
            " ".join("$cpu" if word == _HOST else shlex.quote(word) for word in command),
        ]
    )
