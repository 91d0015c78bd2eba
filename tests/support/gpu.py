"""Runs the CUDA kernels on the CPU: alone between guard pages, or behind a stand-in driver."""

import ctypes
import mmap
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

import ukbench
from ukbench.core.assets import UKERNELS
from ukbench.toolchain.zig import zig

_SOURCES = Path(__file__).with_name("cuda")
LAUNCH_US = 7.0


def _shared_library(source, output, *flags):
    common = ["-shared", "-fPIC", "-O1", "-g0", "-fno-sanitize=all", "-fno-strict-aliasing", "-w"]
    subprocess.run([zig(), "cc", *common, *flags, source, "-o", output], check=True)


def build_emulated(source, output, edit=("", "")):
    """`edit` replaces a text in the kernels."""
    folder = Path(shutil.copytree(UKERNELS / "cuda", "emulated", dirs_exist_ok=True))
    shutil.copy(_SOURCES / "ptx.cuh", folder)
    assert any(edit[0] in file.read_text() for file in (UKERNELS / "cuda").iterdir())
    for file in (each for each in folder.glob("*.cu*") if each.name != "ptx.cuh"):
        file.write_text(file.read_text().replace(*edit))
    (folder / "kernel.cc").write_text(source)
    _shared_library(folder / "kernel.cc", output, "-std=c++17", "-fno-exceptions", "-nostdinc++")


def _guarded(content):
    """It ends where a page begins that cannot be touched."""
    size = -(-len(content) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0)
    buffer = memory[size - len(content) : size]
    buffer[:] = np.frombuffer(content, np.uint8)
    return buffer


def run_emulated(plan, edit=("", ""), **values):
    """`values` are arrays, and f32 scalars."""
    build_emulated(plan.cuda_source("kernel"), "kernel.so", edit)
    buffers = {name: _guarded(array.tobytes()) for name, array in values.items()}
    buffers |= {x.writes: _guarded(b"\xff" * x.result.nbytes) for x in plan.launches}
    if (child := os.fork()) == 0:
        status = 1
        try:
            library = ctypes.CDLL("./kernel.so")
            for x in plan.launches:
                places = [buffers[name].ctypes.data for name in (*x.reads, x.writes)]
                places += [int(values[name].view(np.uint32)) for name in x.floats]
                shape = (x.blocks, x.threads, x.shared_bytes)
                library.emulate(
                    library[f"kernel{x.suffix}"], *shape, (ctypes.c_void_p * 6)(*places)
                )
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0, "the kernel left a buffer, or broke an alignment"
    last = plan.launches[-1]
    return buffers[last.writes].view(last.result.numpy).reshape(last.result.shape)


@cache
def _driver_folder(*settings):
    """ukbench looks for a GPU, and starts its helper processes, once for each LD_LIBRARY_PATH."""
    folder = Path(os.environ["UKBENCH_CACHE_DIR"], f"driver-{os.getpid()}-{abs(hash(settings))}")
    folder.mkdir(parents=True)
    # The bindings take a CUPTI that is already loaded, and know it by this name.
    _shared_library(_SOURCES / "driver.c", folder / "libcuda.so", "-Wl,-soname,libcupti.so.13")
    (folder / "libcuda.so.1").symlink_to("libcuda.so")
    return folder


class StandInGpu:
    def __init__(self, monkeypatch, capability=90, **variables):
        """`variables` are further ones for the driver's environment."""
        self.folder = Path(f"gpu-{capability}").absolute()
        self.folder.mkdir()
        monkeypatch.setenv("LD_LIBRARY_PATH", str(_driver_folder(capability, *variables.items())))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("STAND_IN", str(self.folder))
        monkeypatch.setenv("STAND_IN_CAPABILITY", str(capability))

    def learn(self, cases, edit=("", ""), **options):
        """Make the kernels of these cases ones that it can run."""
        options = {"target": "cuda", "ukernels": "custom", "compile_only": True, **options}
        for row in ukbench.run(cases, out="learnt", **options).rows:
            assert row.status == "compiled", row.message
            for source in Path("learnt", row.folder).glob("*.cu"):
                library = self.folder / f"{source.stem}.so"
                build_emulated(source.read_text(), library, edit)
                for name in re.findall(r"(?:SUM|MERGE)_NAME (\w+)", source.read_text()):
                    shutil.copy(library, library.with_stem(name))

    def take_log(self):
        lines = (self.folder / "log").read_text().splitlines()
        (self.folder / "log").unlink()
        return [line.split() for line in lines]
