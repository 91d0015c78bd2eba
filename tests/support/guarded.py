"""Runs a C kernel alone, between guard pages, in any family that can run or be emulated here."""

import math
import pickle
import platform
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ukbench.core.assets import UKERNELS
from ukbench.core.dynamic import factors_of, with_sizes
from ukbench.process.host import cpu_identity
from ukbench.targets.cpu.families import FAMILIES, choose_family
from ukbench.targets.cpu.kernels import compile_flags
from ukbench.targets.cpu.planning import plan_kernel
from ukbench.toolchain.zig import zig

HOST_FEATURES = frozenset(
    name.replace("amx_", "amx-").replace("_", "").replace("asimddp", "dotprod")
    for name in cpu_identity()[1]
)
BEST = choose_family(platform.machine(), HOST_FEATURES)
NATIVE = [
    f for f in FAMILIES if f.architecture == BEST.architecture and f.features <= HOST_FEATURES
]
AVX2 = next(f for f in FAMILIES if f.name == "avx2")
FOREIGN = [f for f in FAMILIES if f not in NATIVE]
# qemu has no AVX-512, AVX-VNNI or AMX.
EMULATED = [f for f in FOREIGN if not f.name.startswith(("avx512", "avxvnni", "amx"))]
# AVX-512's vector width and tile, in this CPU's instructions: all of it but the dot products.
WIDE = replace(FAMILIES[0], name="wide", architecture=BEST.architecture, flags=BEST.flags)
# Likewise for AMX, whose instructions the kernel then spells out in C.
TILES = replace(WIDE, name="tiles", matrix_tile=(32, 32))


def family_id(family):
    return f"{family.architecture}-{family.name}"


def _tensors(plan, sizes=()):
    def known(size):
        static, numbers = factors_of(size)
        return static * math.prod(sizes[number] for number in numbers)

    interface, packed = plan.interface, {name: x.packed for name, x in plan.packings.items()}
    staged = {name: x.result for name, x in plan.stagings.items()}
    types = {**interface.arguments, **interface.results, **packed, **staged}
    tensors = {name: types[name] for name in interface.passed if not isinstance(types[name], str)}
    return {name: with_sizes(tensor, known) for name, tensor in tensors.items()}


def build(plan, scalars=None, source=None, sizes=()):
    """Returns what the linker says, which is nothing if the kernel needs no C library."""
    tensors, parameters, arguments = list(_tensors(plan, sizes)), [], []
    for name in plan.interface.passed:
        if name in tensors:
            parameters.append("void *, size_t")
            arguments.append(f"buffers[{tensors.index(name)}], 0")
        else:
            parameters.append("size_t" if plan.interface.arguments[name] == "index" else "float")
            arguments.append(str((scalars or {}).get(name, 0)))
    parameters += ["size_t"] * len(sizes)
    arguments += map(str, sizes)
    call = [f"-DPARAMETERS={','.join(parameters)}", f"-DARGUMENTS={','.join(arguments)}"]
    Path("kernel.c").write_text(source or plan.c_source("kernel"))
    flags = [*compile_flags(plan.family), "-Werror", f"-I{UKERNELS / 'cpu'}"]
    for file, own in ((Path("kernel.c"), []), (Path(__file__).with_name("guard_pages.c"), call)):
        subprocess.run([zig(), "cc", *flags, *own, "-c", file, "-o", f"{file.stem}.o"], check=True)
    link = [zig(), "ld.lld", "kernel.o", "guard_pages.o", "-o", "guarded"]
    return subprocess.run(link, capture_output=True, text=True, check=False).stderr


def run_guarded(plan, source=None, sizes=(), workgroups=None, **values):
    """The results by name. Raises CalledProcessError if the kernel leaves a buffer.

    `sizes` are the values of its dynamic ones.
    """
    assert build(plan, values, source, sizes) == ""
    emulator = []
    if plan.family in EMULATED:
        emulator = [f"qemu-{plan.family.architecture}", "-cpu", "max"]
        assert shutil.which(emulator[0]), "make test-full needs qemu-user"
    tensors, results = _tensors(plan, sizes), plan.interface.results
    data = [np.array([workgroups or plan.workgroups, len(tensors)], np.uint64).tobytes()]
    for name, tensor in tensors.items():
        is_given = name in plan.interface.arguments
        content = values[name].tobytes() if is_given else b"\xff" * tensor.nbytes
        assert len(content) == tensor.nbytes
        data += [np.array([len(content), name in results], np.uint64).tobytes(), content]
    command = [*emulator, "./guarded"]
    printed = subprocess.run(command, input=b"".join(data), capture_output=True, check=True).stdout
    first, second = printed[: len(printed) // 2], printed[len(printed) // 2 :]
    assert first == second, "the result depends on the order of the workgroups"
    outputs = {}
    for name, tensor in ((name, x) for name, x in tensors.items() if name in results):
        outputs[name] = np.frombuffer(first[: tensor.nbytes], tensor.numpy).reshape(tensor.shape)
        first = first[tensor.nbytes :]
    return outputs


def run_contended(plan, calls):
    """The results of each of `calls`, which all run at once, over and over, a thread for each.

    The pool has two slots here, so most calls must wait for one.
    """
    assert len(calls) > 2
    Path("kernel.c").write_text(plan.c_source("kernel"))
    flags = [*compile_flags(plan.family), "-fvisibility=default", "-DSHARED_SLOTS=2ul"]
    flags += [f"-I{UKERNELS / 'cpu'}"]
    subprocess.run([zig(), "cc", *flags, "-c", "kernel.c", "-o", "kernel.o"], check=True)
    subprocess.run([zig(), "ld.lld", "-shared", "kernel.o", "-o", "kernel.so"], check=True)
    tensors, results = _tensors(plan), plan.interface.results

    def argument(name, values):
        if name not in tensors:
            return (int if plan.interface.arguments[name] == "index" else float)(
                values.get(name, 0)
            )
        return bytearray(tensors[name].nbytes) if name in results else values[name].tobytes()

    # A buffer may be passed twice.
    named = [{name: argument(name, values) for name in plan.interface.passed} for values in calls]
    arguments = [[each[name] for name in plan.interface.passed] for each in named]
    command = [sys.executable, "-I", "-S", Path(__file__).with_name("contend.py")]
    request = pickle.dumps((plan.workgroups, arguments))
    # A slot that is never released would keep the other threads spinning.
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE, check=True, timeout=120)
    names, outputs = [name for name in plan.interface.passed if name in results], []
    for distinct in pickle.loads(done.stdout):
        assert len(distinct) == 1, "the result depends on what the other threads do"
        outputs.append(
            {
                name: np.frombuffer(content, tensors[name].numpy).reshape(tensors[name].shape)
                for name, content in zip(names, *distinct, strict=True)
            }
        )
    return outputs


def plans_for(text, family, threads=3):
    """The kernels of a module, in the order of their first use."""
    from ukbench.rewrite.dispatching import rewrite

    rewritten = rewrite(text.encode(), partial(plan_kernel, family=family, threads=threads), False)
    assert rewritten.left == []
    return [*rewritten.kernels.values()]
