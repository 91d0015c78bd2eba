"""Whether this machine has an NPU that can be used.

The runtime's --list_devices names one without looking, so this asks the kernel.
"""

import os
import re
import resource
from pathlib import Path

from .devices import NPU1, NPU4, Device


def device_problem(device: Device) -> str:
    """Empty if this device is there."""
    root = Path(os.environ.get("UKBENCH_DEVICE_ROOT", "/"))
    nodes = sorted(root.glob("dev/accel/accel*"))
    names = sorted(root.glob("sys/bus/pci/drivers/amdxdna/*/vbnv"))
    if not names:
        return "no Ryzen AI NPU is bound to amdxdna, the driver from github.com/amd/xdna-driver"
    if not nodes:
        return "there is no /dev/accel/accel*"
    # The runtime opens the first.
    if not os.access(nodes[0], os.R_OK | os.W_OK):
        return f"this user cannot read and write {nodes[0]}; join the group that owns it"
    name = names[0].read_text(errors="replace").strip()
    found = _generation(name)
    if found is None:
        return f"the NPU calls itself {name!r}, which the plugin does not know"
    return "" if found is device else f"this machine's NPU is an {found.name} ({name})"


def _generation(name: str) -> Device | None:
    if name in ("NPU Phoenix", "RyzenAI-npu1"):
        return NPU1
    # As the plugin's runtime does, take every later part for a Strix.
    return NPU4 if re.fullmatch(r"NPU (Strix|Krackan).*|RyzenAI-npu\d+", name) else None


def locked_memory_limit() -> int | None:
    """The driver maps its buffers locked. None is no limit."""
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return None if limit == resource.RLIM_INFINITY else limit
