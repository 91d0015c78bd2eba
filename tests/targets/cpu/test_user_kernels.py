"""--kernel, with the real compilers."""

import platform
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, QUICK, SMALL, check, command, full, reproduce
from ukbench.cli import watching
from ukbench.process.host import choose_cpus, cpu_identity

NAIVE = (CHECKOUT / "examples/naive.c").read_text()
TILE = """#include "ukbench.h"
void uk_tile(uk_c_t *out, const uk_a_t *lhs, const uk_b_t *rhs, int k1, int accumulate) {
  if (!accumulate) memset(out, 0, UK_M0 * UK_N0 * sizeof *out);
  for (int k = 0; k < k1; ++k, lhs += UK_M0 * UK_K0, rhs += UK_N0 * UK_K0)
    for (int m = 0; m < UK_M0; ++m)
      for (int n = 0; n < UK_N0; ++n)
        for (int i = 0; i < UK_K0; ++i)
          out[m * UK_N0 + n] += (uk_c_t)lhs[m * UK_K0 + i] * (uk_c_t)rhs[n * UK_K0 + i];
}
"""
TILE_4X4 = f"#define UK_M0 4\n#define UK_N0 4\n#define UK_K0 1\n{TILE}"
START = "int parts) {"
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it has x86 instructions")


def mine(text, case=SMALL, flags="", **options):
    Path("my.c").write_text(text)
    return check(case, ukernels="mine", kernels=f"mine=my.c {flags}", check_runs=2, **options)[
        "mine"
    ]


def random_case(seed):
    rng = random.Random(seed)
    m, n, k = (rng.choice([1, 7, 33, 150, 600]) for _ in range(3))
    dtype = ["f32", "i8", "bf16", "f16", "i32"][seed % 5]
    marks = " ".join(f"transpose_{x}={rng.random() < 0.5}" for x in "ab")
    tile = (rng.choice(x) for x in ([1, 6, 8, 11], [3, 16, 24], [1, 2, 3, 4, 16]))
    flags = " ".join(f"-DUK_{side}0={size}" for side, size in zip("MNK", tile, strict=True))
    more = rng.choice(["", "B=2", "bias=row"])
    return f"matmul M={m} N={n} K={k} dtype={dtype} {marks} {more}", flags


@pytest.mark.parametrize("seed", [0, 1, *map(full, range(2, 30))])
def test_both_entry_points_are_right_on_any_shape_and_type(seed):
    case, flags = random_case(seed)
    Path("tile.c").write_text(TILE)
    kernels = [f"tile.c {flags}", f"{CHECKOUT}/examples/naive.c"]
    for name, row in check(case, ukernels="tile", kernels=kernels, check_runs=2).items():
        assert row.status == "ok", (case, flags, name, row.message)
        assert row.ukernels_used[0].startswith(
            "ukbench_uk_tile" if name == "tile" else "ukbench_uk_mat"
        )


@pytest.mark.parametrize(
    ("text", "status", "told"),
    [
        (
            NAIVE.replace("sum = 0", "sum = zero"),
            "compile-error",
            "my.c:7:20: error: use of undeclared",
        ),
        full(
            NAIVE.replace("uk_matmul", "matmul"), "compile-error", "neither uk_matmul nor uk_tile"
        ),
        full(
            TILE.replace("UK_M0", "4").replace("UK_N0", "4").replace("UK_K0", "1"),
            "compile-error",
            "must #define UK_M0",
        ),
        (
            "#include <stdio.h>\n" + NAIVE.replace(START, f'{START} printf("%d", part);'),
            "compile-error",
            "needs printf",
        ),
        (
            NAIVE.replace(START, f"{START} if (!part) c[UK_M * UK_N] = 0;"),
            "wrong",
            "writes past the end of c",
        ),
        full(NAIVE.replace(START, f"{START} *(volatile float *)a = *a;"), "wrong", "writes to a"),
        full(
            NAIVE.replace(START, f"{START} ((volatile const float *)b)[-1];"),
            "wrong",
            "reads before the start of b",
        ),
        full(NAIVE.replace("n < UK_N", "n < UK_N - 1"), "wrong", "never written"),
        (
            TILE_4X4.replace("\n}", "\n  *(volatile const float *)rhs;\n}"),
            "wrong",
            "reads past the end of rhs",
        ),
        full(
            TILE_4X4.replace("UK_N0 4", "UK_N0 3").replace("\n}", "\n  out[12] = 0;\n}"),
            "wrong",
            "past the end of out",
        ),
        full(
            TILE_4X4.replace("{\n", "{\n  if ((size_t)lhs % 64) __builtin_trap();\n", 1), "ok", ""
        ),
        full(
            NAIVE.replace(START, f"{START} volatile char big[400000]; big[part] = 0;"),
            "compile-error",
            "stack frame size",
        ),
        full(
            NAIVE.replace("const uk_a_t *a", "const int8_t *a")
            .replace("uk_b_t", "int8_t")
            .replace("uk_c_t", "int32_t"),
            "unsupported",
            "not written for f32",
        ),
        full(NAIVE.replace(START, "long parts) {"), "compile-error", "conflicting types"),
        full(TILE_4X4.replace("if (!accumulate)", ""), "wrong", "accumulate=1"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_fault_is_named(text, status, told):
    row = mine(text)
    assert (row.status, told in row.message) == (status, True), row.message


@pytest.mark.skipif(len(choose_cpus(None)) < 2, reason="one thread has one part")
def test_parts_that_write_the_same_element_race_even_if_they_agree():
    row = mine(NAIVE.replace("m = part", "m = 0").replace("m += parts", "++m"))
    assert row.status == "wrong"
    assert row.message.startswith("the parts race: 0 and 1 both write c[0][0]")


@only_x86
@pytest.mark.skipif("xop" in cpu_identity()[1], reason="this CPU has the instruction")
def test_an_instruction_that_the_cpu_lacks_is_named():
    row = mine(NAIVE.replace(START, f'{START} __asm__("vfrczps %xmm0, %xmm0");'))
    assert (row.status, "`vfrczps xmm0,xmm0` (XOP)" in row.message) == ("run-error", True), (
        row.message
    )


@only_x86
def test_headers_and_flags_work_and_an_edited_header_is_built_again():
    text = '#include <immintrin.h>\n#include <string.h>\n#include "my/start.h"\n'
    text += NAIVE.replace("sum = 0", "sum = _mm_cvtss_f32(_mm_set1_ps(FIRST - SECOND))")
    Path("my").mkdir()
    Path("my/start.h").write_text("#define FIRST 3\n")
    row = mine(text, flags="-DSECOND=3")
    assert (row.status, reproduce(row).returncode) == ("ok", 0), row.message
    # The row's own copy can be edited too.
    Path("out", row.folder, "kernel/my/start.h").write_text("#define FIRST 4\n")
    assert "[FAILED]" in reproduce(row).stdout
    Path("my/start.h").write_text("#define FIRST 4\n")
    assert mine(text, flags="-DSECOND=3").status == "wrong"


def test_a_tile_serves_each_contraction_of_its_types_in_a_file():
    def product(name, size, dtype):
        kind = f"tensor<{size}x{size}x{dtype}>"
        return (
            f"%{name}: {kind}",
            f"%r{name} = linalg.matmul ins(%{name}, %{name} : {kind}, {kind}) "
            f"outs(%{name} : {kind}) -> {kind}",
            kind,
        )

    arguments, lines, kinds = zip(
        product("a", 9, "f32"), product("b", 20, "f32"), product("c", 8, "i32"), strict=True
    )
    kinds = ", ".join(kinds)
    body = "\n".join([*lines, f"return %ra, %rb, %rc : {kinds}"])
    Path("m.mlir").write_text(
        f"func.func @main({', '.join(arguments)}) -> ({kinds}) {{\n{body}\n}}"
    )
    row = mine((CHECKOUT / "examples/tile.c").read_text() + "int shared_name;\n", "m.mlir")
    assert (row.status, row.rewrite.taken) == ("ok", 2), row.message
    assert "does not compile for i32" in row.message


def test_a_case_that_cannot_use_the_kernel_is_not_timed_under_its_name():
    assert mine(NAIVE, "stream kernel=copy size=64").status == "unsupported"


@pytest.mark.full
def test_a_tracked_kernel_travels_in_a_bundle_and_is_gated_against_a_commit(capsys):
    Path("my.c").write_text(NAIVE)
    suite = f'cases = ["{SMALL}"]\nvariants = ["off"]\nkernels = ["mine=my.c"]\n'
    Path("tracked.toml").write_text(f"[suites.default]\n{suite}")
    git = "git -c user.name=t -c user.email=t@example.com"
    subprocess.run(f"git init -q && git add . && {git} commit -qm base", shell=True, check=True)
    ukbench.bundle(output="a.ukb")
    Path("my.c").write_text(
        NAIVE.replace(START, f"{START} for (volatile int i = 0; i < 1e6; ++i);")
    )
    status, out, _ = command("run --base-ref HEAD --loads 2 --out out", capsys)
    assert (status, "sources changed: kernel/my.c" in out) == (3, True), out
    shutil.move("my.c", "gone.c")
    rows = ukbench.run("a.ukb", out="elsewhere", **QUICK).rows
    assert [(row.variant, row.status) for row in rows] == [("off", "ok"), ("mine", "ok")]


def test_watch_runs_again_at_each_save(monkeypatch, capsys):
    saves = ["broken", NAIVE.replace("sum = 0", "sum = -0.0f")]

    def save_when_idle(line):
        if line.startswith("watching"):
            if not saves:
                raise KeyboardInterrupt
            Path("my.c").write_text(saves.pop(0))

    Path("my.c").write_text(NAIVE)
    monkeypatch.setattr(watching, "progress", save_when_idle)
    line = f"run {SMALL} --ukernels mine --kernel mine=my.c --watch --loads 2 --threshold 900"
    status, out, _ = command(line, capsys)
    assert (status, out.count("1 ok."), out.count("1 compile-error.")) == (130, 2, 1)
    assert out.count("Since the last run that passed:") == 1


@only_x86
def test_a_handed_over_row_is_built_for_its_first_cpu_wherever_that_can_run():
    row = mine(NAIVE)
    folder = Path("out", row.folder)
    script = (folder / "build.sh").read_text()
    assert f"--iree-llvmcpu-target-cpu={row.build.device['cpu']} " in script
    assert (reproduce(row).returncode, "lacks" in reproduce(row).stderr) == (0, False)
    assert (folder / "rebuilt.vmfb").read_bytes() == (folder / "module.vmfb").read_bytes()
    (folder / "build.sh").write_text(script.replace("feature in ", "feature in avx1024 "))
    assert "This CPU lacks avx1024" in reproduce(row).stderr
