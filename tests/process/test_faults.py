"""A crash, a hang or Ctrl-C costs as little as it can."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import ukbench
from support import SMALL, TOOLS, check, reproduce, stand_in_toolchain, wait_for
from support.planted import planted_module
from support.records import made_up_results
from ukbench.process.locks import hold_host

ONLY_BUILTIN = 'case "$*" in *ukernels=all*) {} ;; esac'


def test_a_compiler_crash_costs_one_row(tmp_path):
    """https://github.com/iree-org/iree/issues/23277"""
    crash = ONLY_BUILTIN.format('echo "Assertion tile > 0 failed" >&2; kill -SEGV $$')
    rows = check(
        ukernels="builtin,off", iree_dir=stand_in_toolchain(tmp_path / "iree", compile=crash)
    )
    assert (rows["builtin"].status, rows["off"].status) == ("compile-error", "ok")
    assert (
        rows["builtin"].message == "iree-compile was killed by SIGSEGV: Assertion tile > 0 failed"
    )
    assert "Assertion" in Path("out", rows["builtin"].folder, "compile.log").read_text()
    assert "Assertion" in reproduce(rows["builtin"]).stderr


def test_a_compiler_hang_is_ended_with_all_that_it_started(tmp_path):
    hang = ONLY_BUILTIN.format(f"sleep 1000 & echo $! > {tmp_path}/pid; wait")
    iree = stand_in_toolchain(tmp_path / "iree", compile=hang)
    options = {"ukernels": "builtin", "iree_dir": iree}
    check(**{**options, "ukernels": "off"}, compile_only=True, check_only=False)
    row = check(**options, timeout=2)["builtin"]
    assert (row.status, "within 2 s" in row.message) == ("timeout", True)
    assert wait_for(lambda: not is_running(int(Path("pid").read_text())))


def test_a_segfault_costs_one_row():
    text = planted_module(SMALL, store="*(volatile float *)8 = sum")
    Path("crash.mlir").write_text(text)
    rows = check(mlir="crash.mlir", ukernels="off", baselines=True, check_only=False, loads=2)
    assert (rows["off"].status, rows["off"].message) == (
        "run-error",
        "the kernel was killed by SIGSEGV",
    )
    assert (rows["numpy"].status, rows["numpy"].timing) == ("ok", "measured")
    assert reproduce(rows["off"]).returncode != 0


def test_a_kernel_that_hangs_while_timed_gets_no_time():
    text = planted_module(SMALL, store='while (calls > 7) __asm__ volatile(""); c[m * N + n] = sum')
    Path("hang.mlir").write_text(text)
    # Compiled ahead, so that the short limit is the kernel's alone.
    ukbench.bundle(SMALL, mlir="hang.mlir", ukernels="off", output="hang.ukb")
    (row,) = ukbench.run("hang.ukb", loops=10, timeout=2, out="out").rows
    assert (row.status, row.time_us) == ("timeout", None)
    assert row.message.startswith("the kernel did not finish within 2 s")
    # Only the servers that children are forked from stay, and the helper of an earlier cluster.
    servers = [x for x in psutil.Process().children() if "multiprocessing" not in str(x.cmdline())]
    assert wait_for(lambda: all("forks" in x.cmdline() and not x.children() for x in servers))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def start(*arguments):
    return subprocess.Popen(
        [TOOLS / "ukbench", "run", "--no-roofline", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_finished_rows_and_leaves_no_child(number):
    slow = "matmul M=2048 N=2048 K=1024"
    run = start(SMALL, slow, "--ukernels=off", "--out=out", "--loops=300", "--loads=3")
    wait_for(Path("out/results.json").exists)

    def python_children():
        with contextlib.suppress(psutil.NoSuchProcess):
            below = psutil.Process(run.pid).children(recursive=True)
            found = [each for each in below if "ukbench.process.child" in each.cmdline()]
            # A kernel, its watcher and their server.
            return found if len(found) >= 3 else []

    children = wait_for(python_children)
    run.send_signal(number)
    out, err = run.communicate(timeout=60)
    results = ukbench.load_results("out")
    assert [(row.case, row.timing) for row in results.rows] == [(SMALL, "measured")]
    assert not results.complete
    assert wait_for(lambda: not any(is_running(child.pid) for child in children))
    if number != signal.SIGKILL:
        assert (run.returncode, "Interrupted" in out, "Traceback" in err) == (130, True, False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_ends_its_compilers_and_keeps_rows_that_had_failed(number, tmp_path):
    hang = ONLY_BUILTIN.format(f"sleep 1000 & echo $! > {tmp_path}/pid; wait")
    fail = 'case "$*" in *ukernels=none*) echo "error: no tile" >&2; exit 1 ;; esac'
    iree = stand_in_toolchain(tmp_path / "iree", compile=f"{hang}\n{fail}")
    run = start(SMALL, "--ukernels=off,builtin", f"--iree-dir={iree}", "--out=out")
    pid = int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text()))
    wait_for(lambda: list(Path("out").glob("rows/*/cpu-off/reproduce.sh")))
    run.send_signal(number)
    run.communicate(timeout=60)
    assert wait_for(lambda: not is_running(pid))
    if number == signal.SIGINT:
        rows = [(row.variant, row.message) for row in ukbench.load_results("out").rows]
        assert (run.returncode, rows) == (130, [("off", "error: no tile")])


@pytest.mark.parametrize("held_for_timing", [True, False])
def test_a_run_waits_for_the_device(held_for_timing):
    with hold_host(print, exclusive=held_for_timing):
        run = start(SMALL, "--ukernels=off", "--out=out", "--loads=2")
        assert any("waiting for another run" in line for line in run.stderr)
        # Nothing compiles beside a timing; a timing waits for a compiler.
        assert bool(list(Path("out").glob("rows/*/*/module.vmfb"))) != held_for_timing
        assert not Path("out/results.json").exists()
    run.communicate(timeout=120)
    assert run.returncode == 0


def test_two_runs_share_a_cold_cache():
    runs = [
        start(SMALL, "--ukernels=custom", "--check-only", "--cache-dir=cache") for _ in range(2)
    ]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    folders = [each for each in Path("ukbench-results").iterdir() if not each.is_symlink()]
    builds = [ukbench.load_results(folder).rows[0].build for folder in folders]
    assert sorted(build.cached for build in builds) == [False, True]
    assert builds[0].binary_sha256 == builds[1].binary_sha256


def test_results_survive_a_failed_write(monkeypatch):
    from ukbench.results.file import write_results

    write_results(made_up_results(rows=[], commit="before"), Path())

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ukbench.UsageError, match="No space left"):
        write_results(made_up_results(rows=[], commit="after"), Path())
    assert ukbench.load_results(".").commit == "before"
    assert [path.name for path in Path().iterdir()] == ["results.json"]
