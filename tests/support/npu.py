"""A machine with a stand-in iree-amd-aie build, Peano, Vitis and NPU, in the current folder."""

import json
import shlex
import sys
from pathlib import Path

import ukbench

_KNOBS = {
    "driver": "amdxdna",
    "stack": 512,
    "code": [3000],
    "dumps": True,
    "compile_error": "",
    "run_error": "",
    "bad_call": 0,
    "bad_loop": False,
    "kernel_us": 800,
}


class StandInMachine:
    def __init__(self, monkeypatch, npu="RyzenAI-npu1", **knobs):
        self.build, root = Path("build dir").absolute(), Path("machine").absolute()
        program = [
            sys.executable,
            str(Path(__file__).with_name("aie_tools.py")),
            str(self.build),
        ]
        files = {
            self.build / "knobs.json": json.dumps(_KNOBS | knobs),
            self.build / "calls.jsonl": "",
            **{Path("peano/bin", tool): "" for tool in ("clang", "opt", "llc")},
            Path("vitis/aietools/version"): "",
        }
        for tool in ("iree-compile", "iree-run-module", "iree-benchmark-module"):
            files[self.build / "tools" / tool] = (
                f'#!/bin/sh\nexec {shlex.join(program)} {tool} "$@"\n'
            )
        if npu:
            files[root / "dev/accel/accel0"] = ""
            files[root / "sys/bus/pci/drivers/amdxdna/0000:c5:00.1/vbnv"] = f"{npu}\n"
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)
        monkeypatch.setenv("UKBENCH_DEVICE_ROOT", str(root))
        monkeypatch.setenv("XILINXD_LICENSE_FILE", "licence.lic")

    def run(self, cases, **options):
        """The rows by variant."""
        folders = {"iree_dir": self.build, "peano_dir": "peano", "vitis_dir": "vitis", "out": "out"}
        counts = {"check_runs": 2, "loads": 2, "loops": 2, "warmup": 0}
        results = ukbench.run(cases, **{"target": "npu1", **folders, **counts, **options})
        return {row.variant: row for row in results.rows}

    def calls(self, tool):
        """The arguments of each call that did some work."""
        calls = map(json.loads, (self.build / "calls.jsonl").read_text().splitlines())
        return [arguments for name, *arguments in calls if name == tool and len(arguments) > 1]
