"""Keeps a module within what IREE's runtime can record into a CUDA graph."""

import re
from pathlib import Path

# IREE_HAL_CUDA_MAX_CONCURRENT_GRAPH_NODE_COUNT, in graph_command_buffer.c.
MAX_CONCURRENT = 32
ONE_AT_A_TIME = "--iree-stream-partitioning-favor=debug"
_CONCURRENT = re.compile(r"^( *)stream\.cmd\.concurrent \{\n(.*?)^\1\}", re.MULTILINE | re.DOTALL)
_NODE = re.compile(r"stream\.cmd\.(?:dispatch|fill|copy|collective)\b")


def schedule_flags(folder: str) -> list[str]:
    """They make the compiler write its commands, as it has scheduled them, into the folder."""
    return [
        "--mlir-print-ir-after=iree-stream-verify-lowering-to-cmd",
        f"--mlir-print-ir-tree-dir={folder}",
        "--mlir-elide-elementsattrs-if-larger=16",
        "--mlir-elide-resource-strings-if-larger=16",
    ]


def most_concurrent(folder: Path) -> int:
    texts = (path.read_text(errors="replace") for path in folder.rglob("*.mlir"))
    regions = (region for text in texts for _, region in _CONCURRENT.findall(text))
    return max((len(_NODE.findall(region)) for region in regions), default=1)
