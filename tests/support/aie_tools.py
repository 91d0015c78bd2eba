"""Stands in for the three tools of an iree-amd-aie build, and does their work on the CPU.

It takes the flags that the plugin defines at fddfec1b, and hands every other to stock IREE 3.12,
which refuses those that it does not know. It fails where the plugin's source says that it would.
Usage: aie_tools.py FOLDER TOOL ARGUMENT...; FOLDER/knobs.json sets the rest.
"""

import hashlib
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

STOCK = Path(__file__).parents[2] / ".venv-iree-3.12/tools"
BOOL, COUNT, TEXT = "true|false|0|1|", r"\d+", ".*"
COMPILER_FLAGS = {
    "iree-amdaie-target-device": "npu1|npu1_[1-4]col|npu4|xcvc1902|xcve2302|xcve2802",
    "iree-amdaie-tile-pipeline": "pack-peel|pack-peel-4-level-tiling|conv-decompose|general-copy",
    "iree-amdaie-lower-to-aie-pipeline": "objectFifo|air",
    "iree-amdaie-num-rows": COUNT,
    "iree-amdaie-num-cols": COUNT,
    "iree-amdaie-enable-ukernels": TEXT,
    "iree-amdaie-stack-size": COUNT,
    "iree-amdaie-enable-control-packet": BOOL,
    "iree-amdaie-packet-flow-strategy": "none|auto|inputs|outputs|all",
    "iree-amdaie-enable-function-outlining": "none|all|balanced",
    "iree-amdaie-call-replication": COUNT,
    "iree-amdaie-enable-infinite-loop-around-core-block": BOOL,
    "iree-amdaie-enable-vectorization-passes": BOOL,
    "iree-amdaie-matmul-elementwise-fusion": BOOL,
    "iree-amdaie-reprogram-dmas": BOOL,
    "iree-amdaie-enable-coalescing-loops": BOOL,
    "iree-amdaie-enable-collapsing-unit-dims": BOOL,
    "iree-amd-aie-enable-chess": BOOL,
    "iree-amd-aie-enable-chess-for-ukernel": BOOL,
    "iree-amd-aie-peano-install-dir": TEXT,
    "iree-amd-aie-vitis-install-dir": TEXT,
    "iree-amd-aie-install-dir": TEXT,
    "iree-amd-aie-additional-peano-opt-flags": '".*"',
    "iree-amd-aie-show-invoked-commands": BOOL,
    "iree-hal-target-backends": "amd-aie",
    "iree-hal-dump-executable-files-to": TEXT,
}
REPEATS = ("n_kernel_runs", "n_reconfigure_runs", "n_pdi_loads")
RUNTIME_FLAGS = dict.fromkeys(("n_core_rows", "n_core_cols", "cmd_chain", *REPEATS), COUNT)
RUNTIME_FLAGS["power_mode"] = "default|low|medium|high|turbo"
# The first call creates a hardware context (direct_command_buffer.cc:1001).
CONTEXT_US = 75_000
# The neighbour below, wherever the nearest lies above (run.py:1728).
ROUNDED_DOWN = r"""
    %near = arith.truncf \2 : f32 to bf16
    %bits = arith.bitcast %near : bf16 to i16
    %wide_bits = arith.extui %bits : i16 to i32
    %places = arith.constant 16 : i32
    %high_bits = arith.shli %wide_bits, %places : i32
    %back = arith.bitcast %high_bits : i32 to f32
    %is_above = arith.cmpf ogt, %back, \2 : f32
    %none = arith.constant 0 : i16
    %up = arith.constant 1 : i16
    %down = arith.constant -1 : i16
    %is_negative = arith.cmpi slt, %bits, %none : i16
    %step = arith.select %is_negative, %up, %down : i16
    %moved = arith.addi %bits, %step : i16
    %below = arith.bitcast %moved : i16 to bf16
    \1 = arith.select %is_above, %below, %near : bf16"""
NARROWING = r"(%\w+) = arith.truncf (%\w+) : f32 to bf16"
GRIDS = {"npu1_4col": (4, 4), "npu4": (4, 8)}


def take(arguments, patterns):
    """Parts the flags that `patterns` defines from the rest. A later one overrides an earlier."""
    taken, rest = {}, []
    for argument in arguments:
        name, _, value = argument.removeprefix("--").partition("=")
        if name not in patterns:
            rest.append(argument)
        elif re.fullmatch(patterns[name], value):
            taken[re.sub("^iree-(amd-?aie|hal)-", "", name)] = value
        else:
            sys.exit(f"error: for the --{name} option: Cannot find option named '{value}'!")
    return taken, rest


def is_set(flags, name, default="0"):
    return flags.get(name, default) in ("true", "1", "")


def stock(tool, arguments):
    if status := subprocess.run([STOCK / tool, *arguments], check=False).returncode:
        sys.exit(status)


def compile_for_the_host(source, arguments, output):
    """Once for all tests, which ukbench's cache keeps apart since each has its own build."""
    given = json.dumps([source, *(each for each in arguments if Path(each) != output)])
    key = hashlib.sha256(given.encode()).hexdigest()
    kept = Path(os.environ["UKBENCH_CACHE_DIR"], "stand-in", key)
    if not kept.exists():
        host = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"]
        with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
            file.write(source)
            file.flush()
            stock("iree-compile", [file.name, *arguments, *host])
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(output, kept.with_suffix(f".{os.getpid()}")).replace(kept)
    shutil.copy(kept, output)


def core_elf(code_sizes):
    """32-bit, with a segment of data after those of code."""
    segments = [(size, 5) for size in code_sizes] + [(40_000, 6)]
    header = b"\x7fELF\1\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIIIIIHHHHHH", 2, 264, 1, 0, 52, 0, 0, 52, 32, len(segments), 40, 0, 0)
    return header + b"".join(struct.pack("<8I", 1, 0, 0, 0, 0, n, x, 16) for n, x in segments)


def require_lowering(source, device, has_ukernels, is_transposed):
    # AMDAIELowerToUKernels.cpp:78
    if has_ukernels and "batch_matmul" in source:
        os.abort()
    # VectorToAIEVecConversions.cpp:117-126 and 1038
    is_generated = not has_ukernels or is_transposed
    if "xf16>" in source or (device == "npu4" and "xbf16>" in source and is_generated):
        sys.exit("error: failed to legalize operation 'vector.contract'")
    # AIEVecToLLVM.cpp:476, 723 and 744
    if device == "npu4" and (re.search(NARROWING, source) or (is_transposed and "xi8>" in source)):
        os.abort()


def compile_module(knobs, arguments):
    if arguments == ["--iree-hal-list-target-backends"]:
        return print("Registered target backends:\n  amd-aie\n  llvm-cpu")
    hals = {"iree-amdaie-device-hal": f"xrt|{knobs['driver']}"}
    flags, rest = take(arguments, COMPILER_FLAGS | hals)
    if "target-backends" not in flags:
        return stock("iree-compile", arguments)
    source, output = Path(rest[0]).read_text(), Path(rest[rest.index("-o") + 1])
    rows, cols = GRIDS[flags["target-device"]]
    if int(flags.get("num-rows", 0)) > rows or int(flags.get("num-cols", 0)) > cols:
        os.abort()
    has_ukernels = flags.get("enable-ukernels", "none") != "none"
    is_chess = is_set(flags, "enable-chess-for-ukernel", "1")
    if is_set(flags, "enable-chess") or (has_ukernels and is_chess):
        if "vitis-install-dir" not in flags or "XILINXD_LICENSE_FILE" not in os.environ:
            sys.exit("ERROR: couldn't find vitis directory")
    elif has_ukernels and flags["target-device"] != "npu4":
        sys.exit("Failed to get ukernel file content for npu1/peano/matmul.cc")
    if (
        not is_set(flags, "enable-chess")
        and not Path(flags["peano-install-dir"], "bin/opt").exists()
    ):
        sys.exit("Failed to run tool: bin/opt")
    if knobs["stack"] > int(flags.get("stack-size", 1024)):
        sys.exit(
            "An upper bound for the stack size of the core (col=0, row=2), inferred from the "
            f"object file, is {knobs['stack']} bytes.\nerror: failed to serialize executables"
        )
    if knobs["compile_error"]:
        sys.exit(knobs["compile_error"])
    is_transposed = bool(re.search(r"-> \((k, m|n, k)\)", source))
    has_matmul = has_ukernels and not is_transposed
    require_lowering(source, flags["target-device"], has_ukernels, is_transposed)
    compile_for_the_host(re.sub(NARROWING, ROUNDED_DOWN, source), rest[1:], output)
    types = "bf16_bf16_f32" if "bf16" in source else "i8_i8_i32"
    if knobs["dumps"] and (dumps := flags.get("dump-executable-files-to")):
        Path(dumps).mkdir(exist_ok=True)
        called = ["zero_fill_f32_32x32"] * has_ukernels
        called += [f"matmul_{types}_32x32x128_4x8x4"] * has_matmul
        lines = [f"declare void @{name}(ptr, i64)" for name in [*called, "llvm.aie2.acquire"]]
        Path(dumps, "input.ll").write_text(
            "\n".join(["define void @matmul_0_outlined() {}", *lines])
        )
        Path(dumps, "core_0_2.elf").write_bytes(core_elf(knobs["code"]))
        Path(dumps, "core_0_3.elf").write_bytes(core_elf([512]))
    flags["bfp16"] = has_matmul and "bf16" in source and flags["target-device"] == "npu4"
    output.write_bytes(json.dumps(flags).encode() + b"\n" + output.read_bytes())
    return None


def in_block_float(argument, index, scratch):
    """Rounds to even, which the simulation does not, so that a bound cannot be made to fit both."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    import numpy as np

    spelling, _, path = argument.removeprefix("--input=").partition("=@")
    shape = [int(size) for size in spelling.split("x")[:-1]]
    values = (np.fromfile(path, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    blocks = (values.T if index else values).reshape(-1, 8)
    steps = 2 ** (np.floor(np.log2(np.abs(blocks).max(axis=1, keepdims=True))) - 6)
    rounded = (np.round(blocks / steps) * steps).reshape(shape[::-1] if index else shape)
    halves = np.ascontiguousarray(rounded.T if index else rounded).view(np.uint32) >> 16
    halves.astype(np.uint16).tofile(scratch / f"{index}.bin")
    return f"--input={spelling}=@{scratch / f'{index}.bin'}"


def run_module(knobs, tool, arguments, scratch, calls):
    if arguments == ["--list_drivers"]:
        return print(
            f"# Available HAL drivers\n  {knobs['driver']}: NPU\n  xrt: XRT\n  local-task: CPU"
        )
    prefix = knobs["driver"].replace("-", "_")
    if "--device=local-task" in arguments:
        return stock(tool, arguments)
    own = {f"{prefix}_{x}": y for x, y in RUNTIME_FLAGS.items()} | {"module": TEXT, "device": TEXT}
    flags, rest = take(arguments, own | ({"batch_size": COUNT} if "benchmark" in tool else {}))
    header, _, binary = Path(flags["module"]).read_bytes().partition(b"\n")
    built = json.loads(header)
    if flags["device"] != built.get("device-hal", knobs["driver"]):
        sys.exit(f"NOT_FOUND; no executable for the driver '{flags['device']}'; while loading")
    if flags["device"] == "xrt-lite" and f"{prefix}_n_core_rows" not in flags:
        sys.exit("FAILED_PRECONDITION; the number of core rows must be above 0; creating driver")
    if knobs["run_error"]:
        sys.exit(knobs["run_error"])
    runs = int(flags.get(f"{prefix}_n_kernel_runs", 1)) if flags["device"] != "xrt" else 1
    loops = is_set(built, "enable-infinite-loop-around-core-block")
    if runs > 1 and not loops:
        sys.exit("DEADLINE_EXCEEDED; the cores have stopped; dispatch stalled")
    if built["bfp16"]:
        inputs = [each for each in rest if each.startswith("--input=")]
        rest = [in_block_float(x, inputs.index(x), scratch) if x in inputs else x for x in rest]
    (scratch / "cpu.vmfb").write_bytes(binary)
    stock(tool, [f"--module={scratch / 'cpu.vmfb'}", "--device=local-task", *rest])

    files = dict(re.findall(r"--(output|benchmark_out)=@?(.*)", "\n".join(rest)))
    is_wrong = built.get("call-replication", "1") != "1" or calls == knobs["bad_call"]
    if "output" in files and (is_wrong or (loops and knobs["bad_loop"])):
        with Path(files["output"]).open("r+b") as output:
            output.write(b"\x4b" * 64)
    if "benchmark_out" in files:
        # The tool divides the time of all the runs by the batch size.
        report = json.loads(Path(files["benchmark_out"]).read_text())
        kernel_us = knobs["kernel_us"] / (1 if built["enable-ukernels"] == "none" else 2)
        call_us = kernel_us * runs
        if not runs:
            reconfigurations, loads = (int(flags.get(f"{prefix}_{x}", 1)) for x in REPEATS[1:])
            call_us = 90 * reconfigurations or 3000 * loads
        for index, each in enumerate(report["benchmarks"]):
            total_us = call_us + CONTEXT_US * (index == 0)
            each.update(real_time=total_us / int(flags.get("batch_size", 1)), time_unit="us")
        Path(files["benchmark_out"]).write_text(json.dumps(report))
    return None


def main():
    folder, tool, arguments = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
    knobs = json.loads((folder / "knobs.json").read_text())
    with (folder / "calls.jsonl").open("a") as log:
        print(json.dumps([tool, *arguments]), file=log)
    if tool == "iree-compile":
        return compile_module(knobs, arguments)
    calls = (folder / "calls.jsonl").read_text().count('"--module=')
    with tempfile.TemporaryDirectory() as scratch:
        return run_module(knobs, tool, arguments, Path(scratch), calls)


if __name__ == "__main__":
    main()
