"""The driver for real NPUs, end to end against stand-in tools. Nothing here runs on an NPU."""

import json
import resource
import subprocess
import threading
from pathlib import Path

import pytest

import ukbench
from support import OTHER_IREE, command, reproduce, wait_for
from support.npu import StandInMachine
from ukbench.history.records import record_of
from ukbench.process.locks import hold_device

CASE = "matmul M=128 N=256 K=128 dtype=bf16"
LOOP = "--iree-amdaie-enable-infinite-loop-around-core-block=true"


def value(flags, name):
    return [flag.partition("=")[2] for flag in flags if flag.startswith(f"--{name}=")][-1]


@pytest.mark.parametrize(("driver", "prefix"), [("amdxdna", "amdxdna"), ("xrt-lite", "xrt_lite")])
@pytest.mark.sampled
def test_both_variants_are_checked_and_timed(driver, prefix, monkeypatch):
    machine = StandInMachine(monkeypatch, driver=driver)
    off, builtin = machine.run(CASE, target="npu1_4col").values()
    for row, time_us in ((off, 800), (builtin, 400)):
        assert (row.target, row.status, row.checked) == ("npu1", "ok", "binary")
        assert (row.timing, row.time_us, row.model) == ("measured", time_us, None)
        assert (row.runtime, row.outputs, row.threads) == ("streamed", "allocated", 1)
        assert "timed on a second binary" in row.message
        assert (row.build.timing_flags, LOOP in row.build.flags) == ([LOOP], False)
        assert row.build.timing_binary_sha256 != row.build.binary_sha256
        assert (row.resources["program memory"].used, row.build.code_bytes) == (3000, 3512)
    assert builtin.speedup.ratio == pytest.approx(2)
    assert off.ukernels_used == []
    assert builtin.ukernels_used == ["matmul_bf16_bf16_f32_32x32x128_4x8x4", "zero_fill_f32_32x32"]
    for flags in machine.calls("iree-compile"):
        assert value(flags, "iree-amdaie-device-hal") == driver
        assert value(flags, "iree-amdaie-packet-flow-strategy") == "auto"
        for name in (
            "scheduling-optimize-bindings",
            "hal-memoization",
            "hal-indirect-command-buffers",
        ):
            assert value(flags, f"iree-{name}") == "false"
    for flags in machine.calls("iree-benchmark-module"):
        assert value(flags, "batch_size") == value(flags, f"{prefix}_n_kernel_runs") == "100"
    repeated = reproduce(builtin)
    assert (repeated.returncode, "real_time" in repeated.stdout) == (0, True), repeated.stderr


def test_options_reach_the_compiler_and_the_runtime_gets_the_whole_grid(monkeypatch):
    machine = StandInMachine(monkeypatch, "NPU Strix")
    config = {"pipeline": "4-level", "rows": 1, "cols": 2, "peano_level": "O2", "repeats": 7}
    config |= {"control_packets": False, "outline": "all", "ukernel_set": "zero_fill,matmul"}
    case = "matmul M=64 N=64 K=128 dtype=i8"
    (row,) = machine.run(case, target="npu4", ukernels="on", config=config, vitis_dir=None).values()
    assert (row.variant, row.status, row.time_us, row.arithmetic) == ("builtin", "ok", 400, "ieee")
    assert {
        "--iree-amdaie-target-device=npu4",
        "--iree-amdaie-tile-pipeline=pack-peel-4-level-tiling",
        "--iree-amdaie-num-rows=1",
        "--iree-amdaie-num-cols=2",
        '--iree-amd-aie-additional-peano-opt-flags="-O2"',
        "--iree-amd-aie-enable-chess-for-ukernel=0",
        "--iree-amdaie-enable-ukernels=matmul,zero_fill",
        "--iree-amdaie-enable-function-outlining=all",
        "--iree-amdaie-stack-size=3072",
    } <= set(row.build.flags)
    assert not any("packet" in flag for flag in row.build.flags)
    wanted = {"--amdxdna_n_core_rows=4", "--amdxdna_n_core_cols=8", "--batch_size=7"}
    assert wanted <= set(machine.calls("iree-benchmark-module")[0])


@pytest.mark.parametrize("config", [{"repeats": 1}, {"hal": "xrt"}])
@pytest.mark.sampled
def test_one_run_for_each_call_is_timed_on_the_checked_binary(config, monkeypatch):
    machine = StandInMachine(monkeypatch)
    (row,) = machine.run(CASE, ukernels="off", config=config).values()
    assert (row.status, row.message, row.time_us, row.config["repeats"]) == ("ok", "", 800, 1)
    assert len(machine.calls("iree-compile")) == 1


@pytest.mark.parametrize(("count", "gflops"), [(0, None), (100, 100 * 2 * 128 * 256 * 128 / 800e3)])
@pytest.mark.sampled
def test_replicated_calls_are_timed_but_checked_without(count, gflops, monkeypatch):
    machine = StandInMachine(monkeypatch)
    (row,) = machine.run(CASE, ukernels="off", config={"call_replication": count}).values()
    assert (row.status, row.gflops) == ("ok", gflops and pytest.approx(gflops))
    assert "its own results are not checked" in row.message
    assert f"--iree-amdaie-call-replication={count}" in row.build.timing_flags


@pytest.mark.parametrize("knobs", [{"bad_call": 2}, {"bad_loop": True}])
def test_a_wrong_call_of_either_binary_gets_no_time(knobs, monkeypatch):
    machine = StandInMachine(monkeypatch, **knobs)
    (row,) = machine.run(CASE, ukernels="off", check_runs=6).values()
    assert (row.status, row.intermittent, row.time_us) == ("wrong", True, None)
    assert "in [0:1, 0:16]" in row.message


@pytest.mark.parametrize("dumps", [True, False])
@pytest.mark.sampled
def test_only_npu4s_bf16_ukernel_is_allowed_block_floating_point(dumps, monkeypatch):
    machine = StandInMachine(monkeypatch, "RyzenAI-npu6", dumps=dumps)
    off, builtin = machine.run(CASE, target="npu4", check_only=True).values()
    assert (builtin.status, builtin.arithmetic) == ("ok", "bfp16")
    # VectorToAIEVecConversions.cpp:117-126
    assert (off.status, "generates no bf16 matmul" in off.message) == ("compile-error", True)
    assert 0.008 < builtin.checks[-1].relative_error < 0.011
    assert ("are not known" in builtin.message) != dumps
    assert not any(LOOP in flags for flags in machine.calls("iree-compile"))


@pytest.mark.parametrize(
    "rest",
    [
        "dtype=bf16 transpose_a=true",
        "dtype=i8 transpose_b=true",
        "dtype=bf16 B=2 transpose_b=true",
        "dtype=bf16 bias=row out=bf16",
        "dtype=i32 B=2 bias=full",
        "dtype=bf16 layout=blocked",
        "dtype=i8 layout=blocked out=i8",
    ],
)
@pytest.mark.full
def test_the_plugins_iree_release_takes_every_kind_of_matmul(rest, monkeypatch):
    machine = StandInMachine(monkeypatch)
    (row,) = machine.run(f"matmul M=64 N=96 K=128 {rest}", ukernels="off", check_only=True).values()
    assert (row.status, row.message) == ("ok", "")
    source = Path("out", row.folder, "source.mlir").read_text()
    assert ("matmul\n      indexing_maps" in source) == ("transpose" in rest)
    assert ("flow.dispatch.region" in source) == ("blocked out" in rest)
    assert ("4-level" in value(row.build.flags, "iree-amdaie-tile-pipeline")) == ("blocked" in rest)
    assert any("elementwise-fusion" in flag for flag in row.build.flags) == ("bias" in rest)


def test_a_ukernel_that_the_compiler_did_not_use_is_not_claimed(monkeypatch):
    machine = StandInMachine(monkeypatch)
    (row,) = machine.run(f"{CASE} transpose_b=true", ukernels="on", compile_only=True).values()
    assert (row.ukernels_used, row.ukernel_kind) == (["zero_fill_f32_32x32"], None)
    assert "used no matmul ukernel" in row.message


@pytest.mark.parametrize(
    ("machine", "options", "status", "told"),
    [
        ({}, {"iree_dir": None}, "unavailable", "missing: compiler (--iree-dir"),
        ({}, {"iree_dir": OTHER_IREE}, "unavailable", "has no amd-aie back end); runtime ("),
        ({}, {"peano_dir": None}, "unavailable", "missing: Peano (--peano-dir is not given)."),
        ({}, {"peano_dir": "nowhere"}, "unavailable", "there is no bin/clang in"),
        ({}, {"vitis_dir": "peano"}, "unavailable", "there is no aietools in"),
        ({}, {"vitis_dir": None}, "unavailable", "missing: Chess (--vitis-dir is not given)."),
        ({"npu": None}, {}, "unavailable", "missing: device (no Ryzen AI NPU is bound"),
        ({"npu": "NPU Strix"}, {}, "unavailable", "this machine's NPU is an npu4"),
        ({"npu": "other"}, {}, "unavailable", "calls itself 'other'"),
        ({}, {"config": {"ukernel_compiler": "peano"}}, "unsupported", "only for chess"),
        ({}, {"config": {"hal": "xrt", "repeats": 5}}, "unsupported", "needs repeats=1"),
        ({}, {"config": {"device_cols": 2}}, "unsupported", "cannot run on a grid of 4x2"),
        ({}, {"runtime": "prebuilt"}, "unsupported", "npu1 has no prebuilt runtime"),
        ({"stack": 2080}, {}, "compile-error", "--config stack_size=2080"),
        ({"code": [16000, 385]}, {}, "compile-error", "is 16385 bytes, and its memory holds 16384"),
        ({}, {"compile_flags": "--iree-amd-aie-num-rows=1"}, "compile-error", "Unknown command"),
        ({"run_error": "INTERNAL; no context; creating it"}, {}, "run-error", "no context"),
    ],
)
def test_what_is_missing_or_fails_is_named(machine, options, status, told, monkeypatch):
    (row,) = StandInMachine(monkeypatch, **machine).run(CASE, ukernels="on", **options).values()
    assert (row.status, row.time_us) == (status, None)
    assert told in row.message


def test_chess_needs_its_licence_and_only_where_it_is_used(monkeypatch):
    machine = StandInMachine(monkeypatch)
    monkeypatch.delenv("XILINXD_LICENSE_FILE")
    monkeypatch.delenv("LM_LICENSE_FILE", raising=False)
    off, builtin = machine.run(CASE, compile_only=True).values()
    assert (off.status, builtin.status, builtin.folder) == ("compiled", "unavailable", None)
    assert "XILINXD_LICENSE_FILE" in builtin.message


@pytest.mark.parametrize("target", ["npu1", "npu1-sim"])
def test_a_kernel_that_is_not_a_call_cannot_be_replicated(target, monkeypatch):
    config = {"outline": "none", "call_replication": 100}
    rows = StandInMachine(monkeypatch).run(CASE, target=target, config=config, compile_only=True)
    assert [row.status for row in rows.values()] == ["unsupported", "compiled"]


def test_a_bias_is_known_to_be_fragile(monkeypatch):
    machine = StandInMachine(monkeypatch, compile_error="error: no channel")
    for target in ("npu1", "npu1-sim"):
        (row,) = machine.run(f"{CASE} bias=row", target=target, ukernels="off").values()
        assert "a bias may not compile" in row.message


def test_a_failed_link_is_explained_by_the_plan(monkeypatch):
    machine = StandInMachine(monkeypatch, compile_error="ld.lld: error: undefined symbol")
    (row,) = machine.run("matmul M=48 N=48 K=48 dtype=bf16", ukernels="on").values()
    assert row.status == "compile-error"
    assert "undefined symbol (the likely cause: npu1 has no chess matmul ukernel" in row.message


def test_a_low_limit_on_locked_memory_is_named(monkeypatch):
    machine, lines = StandInMachine(monkeypatch, run_error="error: mmap failed"), []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (65536, 65536))
    (row,) = machine.run(CASE, ukernels="off", check_only=True, progress=lines.append).values()
    assert row.message.endswith("(its buffers lock 224 KiB, and `ulimit -l` allows 64)")
    assert any(line.startswith("warning: `ulimit -l` is 64 KiB") for line in lines)


@pytest.mark.parametrize("case", ["attention S=64 D=64 dtype=bf16", "bgemm case=Bgemm64"])
def test_other_ops_are_unsupported_even_without_the_tools(case):
    results = ukbench.run(case, target="npu1,npu4", out="out")
    assert {(row.status, row.folder) for row in results.rows} == {("unsupported", None)}
    assert results.exit_status() == 2


def test_compiling_needs_no_device(monkeypatch, capsys):
    machine = StandInMachine(monkeypatch, npu=None)
    rows = machine.run(CASE, compile_only=True).values()
    assert [(row.status, row.timing, row.checked) for row in rows] == [("compiled", None, None)] * 2
    assert all(row.build.cached for row in machine.run(CASE, compile_only=True).values())
    Path("peano/bin/opt").write_text("upgraded")
    (row,) = machine.run(CASE, ukernels="off", compile_only=True).values()
    assert not row.build.cached
    monkeypatch.setenv("PEANO_INSTALL_DIR", "peano")
    line = f"compile out/{row.folder}/source.mlir -o a.vmfb --target npu4 --iree-dir 'build dir'"
    status, out, _ = command(line, capsys)
    assert (status, "matmul_bf16" in out) == (0, True)
    assert json.loads(Path("a.vmfb").read_bytes().partition(b"\n")[0])["target-device"] == "npu4"


def test_an_edited_module_runs_against_the_cases_reference(monkeypatch):
    machine = StandInMachine(monkeypatch)
    (row,) = machine.run(CASE, ukernels="off", compile_only=True).values()
    source = Path("out", row.folder, "source.mlir").read_text()
    for zero, status in (("0.0", "ok"), ("1.0", "wrong")):
        Path("edited.mlir").write_text(source.replace("constant 0.0", f"constant {zero}"))
        (row,) = machine.run(CASE, ukernels="off", check_only=True, mlir="edited.mlir").values()
        assert row.status == status


def test_one_run_at_a_time_holds_the_device(monkeypatch):
    machine, lines, rows = StandInMachine(monkeypatch), [], {}
    options = {"ukernels": "off", "check_only": True, "progress": lines.append}
    thread = threading.Thread(target=lambda: rows.update(machine.run(CASE, **options)))
    with hold_device("NPU", print):
        thread.start()
        wait_for(lambda: "waiting for another run to release the NPU" in lines)
        assert (len(machine.calls("iree-compile")), machine.calls("iree-run-module")) == (1, [])
    thread.join()
    assert rows["off"].status == "ok"


@pytest.mark.full
def test_doctor_tries_the_npu_that_is_there(monkeypatch, capsys):
    StandInMachine(monkeypatch, "RyzenAI-npu4", driver="xrt-lite")
    status, out, _ = command("doctor --iree-dir 'build dir' --peano-dir peano", capsys)
    assert status == 0
    facts = {" ".join(line.split()) for line in out.splitlines()}
    assert {"runtime driver xrt-lite", "device Strix or Krackan", "npu4 off ok"} <= facts
    assert {"npu1 off unavailable", "npu1-sim off ok"} <= facts
    assert any(fact.startswith("Chess missing: --vitis-dir is not given; AMD") for fact in facts)


@pytest.mark.parametrize(
    ("tool", "flag"),
    [
        ("iree-compile", "--iree-amdaie-peano-install-dir=peano"),
        ("iree-compile", "--iree-amd-aie-additional-peano-opt-flags=-O3"),
        ("iree-compile", "--iree-amdaie-device-hal=xrt-lite"),
        ("iree-run-module", "--xrt_lite_n_core_rows=4"),
        ("iree-run-module", "--amdxdna_n_kernel_runs=2"),
    ],
)
def test_the_stand_ins_refuse_what_the_real_tools_would(tool, flag, monkeypatch):
    machine = StandInMachine(monkeypatch)
    (row,) = machine.run(CASE, ukernels="off", compile_only=True).values()
    running = ["--module=module.vmfb", "--device=amdxdna", "--function=main"]
    running += ["--input=128x128xbf16", "--input=128x256xbf16"]
    compiling = ["source.mlir", *row.build.flags, "-o", "again.vmfb"]
    line = [machine.build / "tools" / tool, *(compiling if tool == "iree-compile" else running)]
    folder = Path("out", row.folder)
    statuses = [
        subprocess.run([*line, *more], cwd=folder, capture_output=True, check=False).returncode
        for more in ([], [flag])
    ]
    assert (statuses[0], bool(statuses[1])) == (0, True)


def test_a_bf16_result_that_is_rounded_down_passes(monkeypatch):
    """run.py:1728 expects 302 for 101 x 3."""
    (row,) = StandInMachine(monkeypatch).run(f"{CASE} out=bf16", ukernels="off").values()
    assert (row.status, row.arithmetic) == ("ok", "truncating")
    # Rounding to the nearest would give about half of this.
    assert row.checks[-1].relative_error > 0.0025


def test_a_slow_kernel_is_warmed_up_too(monkeypatch):
    """The first call creates the hardware context (direct_command_buffer.cc:1001)."""
    machine = StandInMachine(monkeypatch, kernel_us=5000)
    (row,) = machine.run(CASE, ukernels="off", warmup=None, loops=None).values()
    assert {x for load in row.samples.device_us for x in load} == {5000}


def test_a_cores_share_of_its_peak_and_a_reconfiguration_reach_the_history(monkeypatch):
    machine = StandInMachine(monkeypatch, kernel_us=80)
    alone = {"rows": 1, "cols": 1, "call_replication": 100, "repeats": 1, "power_mode": "turbo"}
    metrics = []
    for config in (alone, {"measures": "reconfiguration"}):
        machine.run("matmul M=N=K=32 dtype=bf16", ukernels="off", config=config)
        metrics.append(record_of(ukbench.load_results("out")).rows[0].metrics)
    # iree-amd-aie's issue 1198: 128 multiply-adds in a cycle, at 1.6 GHz.
    assert metrics[0]["core_percent_of_peak"] == pytest.approx(1e4 * 32**3 / (80 * 128 * 1600))
    assert metrics[1]["reconfigure_us"] == 90
    assert "--amdxdna_power_mode=turbo" in machine.calls("iree-benchmark-module")[0]
