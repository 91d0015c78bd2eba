from pathlib import Path

import pytest

import ukbench
from support import SMALL, command, stand_in_toolchain
from ukbench.workloads import WORKLOADS

MATRIX = """format = 1

[suites.default]
variants = ["off", "on"]
configs = [{}, { cpu = "Generic", flags = "--a --b" }]
cases = [
    # A comment.
    "matmul M=1,16 N=8 K=8",
    { op = "matmul", m = 16, N = 8, K = 8, dtype = ["float32", "i8"] },
]

[suites.more]
include = ["default", "more"]
variants = "builtin"
cases = "matmul M=2 N=2 K=2"

[[known_failures]]
case = "matmul M=2 N=2 K=2"
variant = "builtin"
error = "stack"
"""


def jobs(text=MATRIX, **selection):
    Path("tracked.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(job.case.id, job.variant, job.config) for job in ukbench.list_jobs(**selection)]


def test_the_official_default_suite():
    matmuls = ukbench.list_jobs(keyword="matmul")
    found = {(*job.case.params.values(), job.target, job.variant) for job in matmuls}
    assert found == {
        (*shape, dtype, "cpu", variant)
        for shape in ((512, 512, 4096), (512, 4096, 512), (4096, 512, 512))
        for dtype in ("bf16", "f32", "i8")
        for variant in ("off", "builtin", "custom")
    }
    assert set(ukbench.list_jobs(suite="default,smoke")) < set(ukbench.list_jobs(suite="ci"))
    assert {job.case.params["M"] for job in ukbench.list_jobs(suite="llm")} == {1, 16, 256}


def test_the_official_suites_hold_the_other_ops():
    others = [job.case.op for job in ukbench.list_jobs(ukernels="off") if job.case.op != "matmul"]
    assert others == ["attention", "attention", "paged_attention"]
    for suite in ("graphs-small", "graphs"):
        graphs = {name for name, op in WORKLOADS.items() if op.family in ("attention", "graph")}
        assert {job.case.op for job in ukbench.list_jobs(suite=suite)} == graphs
    named = {job.case.id for job in ukbench.list_jobs(suite="graphs", keyword="paged Case2")}
    assert sorted(case.rpartition("=")[2] for case in named) == ["batch", "spmd", "unroll"]


def test_a_suite_multiplies_out_and_repeats_nothing():
    config = {"cpu": "generic", "flags": ["--a", "--b"]}
    assert jobs() == [
        (f"matmul M={m} N=8 K=8 dtype={dtype}", variant, each)
        for m, dtype in ((1, "f32"), (16, "f32"), (16, "i8"))
        for each in ({}, config)
        for variant in ("off", "custom")
    ]
    assert jobs(suite="more") == [*jobs(), ("matmul M=2 N=2 K=2 dtype=f32", "builtin", {})]


def test_options_narrow_and_override_a_suite():
    chosen = jobs(
        keyword="m=1 FLOAT32", ukernels="off", config={"cpu": "host"}, compile_flags=["--c"]
    )
    assert chosen == [
        ("matmul M=1 N=8 K=8 dtype=f32", "off", {"flags": flags})
        for flags in (["--c"], ["--a", "--b", "--c"])
    ]


def test_a_file_saved_on_windows_reads_the_same():
    assert jobs(MATRIX.replace("\n", "\r\n").encode("utf-8-sig")) == jobs()
    with pytest.raises(ukbench.UsageError, match="not UTF-8"):
        jobs(MATRIX.encode("utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "place", "told"),
    [
        ("format = 1", "format = 2", ":1: format", "reads format 1, not 2"),
        ("[suites.more]", "[suite]", ":12: suite", "Did you mean 'suites'"),
        ("[suites.more]", "[suite.more]", ":12: suite", "Did you mean 'suites'"),
        ("[[known_failures]]", "[[known_failure]]", ":17: ", "Did you mean 'known_failures'"),
        ('variants = ["off"', 'varients = ["off"', ":4: suites.default.varients", "'variants'"),
        ('"on"]', '"custm"]', ":4: suites.default.variants[1]", "Did you mean 'custom'"),
        ("cpu =", "cup =", ":5: suites.default.configs[1]", "Did you mean 'cpu'"),
        ("M=1,16", "M=0", ":8: suites.default.cases[0]", "M=0: must be at least 1"),
        ("m = 16", "m = -16", ":9: suites.default.cases[1]", "m=-16: must be at least 1"),
        ("m = 16", "m = true", ":9: ", "m=true: must be a whole number"),
        ("m = 16", "m = []", ":9: ", "m is an empty list"),
        ('"i8"]', '"int88"]', ":9: ", "Did you mean 'i8'"),
        ('op = "matmul", ', "", ":9: ", "needs one `op`"),
        ('"default", ', '"defualt", ', ":13: suites.more.include[0]", "Did you mean 'default'"),
        ('error = "stack"', 'error = ""', ":17: known_failures[0]", "needs a `case` and"),
        ('error = "stack"', 'eror = "stack"', ":20: ", "Did you mean 'error'"),
        ('K=8",', 'K=8"', "", "line 9"),
    ],
)
def test_a_mistake_exits_2_with_its_place(old, new, place, told, capsys):
    Path("tracked.toml").write_text(MATRIX.replace(old, new))
    status, out, err = command("run", capsys)
    assert (status, out) == (2, "")
    assert f"tracked.toml{place}" in err
    assert told in err


def test_limits_are_refused():
    with pytest.raises(ukbench.UsageError, match="limit of 4 MiB"):
        jobs("#" * (5 << 20))
    sizes = list(range(1, 26))
    line = f'{{op = "matmul", M = {sizes}, N = {sizes}, K = {sizes}}},'
    with pytest.raises(ukbench.UsageError, match="limit of 20000 cases"):
        jobs(f"[suites.default]\ncases = [{line * 1000}]")


@pytest.mark.parametrize(
    ("variant", "error", "statuses", "exit_status", "told"),
    [
        ("builtin", "no tile", ["ok", "known-failure"], 0, "no tile fits (reported)"),
        ("builtin", "out of stack", ["ok", "compile-error"], 1, "known failure is 'out of stack'"),
        ('off", "builtin', "no tile", ["ok", "known-failure"], 1, "remove it from the matrix"),
    ],
)
def test_a_known_failure_is_pinned_to_its_error(
    variant, error, statuses, exit_status, told, tmp_path, capsys
):
    fail = 'case "$*" in *ukernels=all*) echo "error: no tile fits" >&2; exit 1 ;; esac'
    stand_in_toolchain(tmp_path / "iree", compile=fail)
    Path("tracked.toml").write_text(
        f'[suites.default]\nvariants = ["off", "builtin"]\ncases = ["{SMALL}"]\n'
        f'[[known_failures]]\ncase = "{SMALL}"\nvariant = ["{variant}"]\n'
        f'error = "{error}"\nreason = "reported"\n'
    )
    status, out, _ = command("run --iree-dir iree --check-only --check-runs 2 --out out", capsys)
    assert [row.status for row in ukbench.load_results("out").rows] == statuses
    assert (status, told in out) == (exit_status, True)


GROUPS = """
[suites.mixed]
targets = ["npu1"]
variants = ["off"]
configs = [{ rows = 2 }]
cases = ["matmul M=32 N=32 K=32"]

[[suites.mixed.groups]]
targets = ["npu4"]
cases = ["matmul M=64 N=64 K=64"]
"""


@pytest.mark.parametrize(
    ("target", "rows"),
    [
        ((), [(32, "npu1", {"rows": 2}), (64, "npu4", {"rows": 2})]),
        ("npu1-sim", [(32, "npu1-sim", {"rows": 2})]),
        ("cpu", [(32, "cpu", {}), (64, "cpu", {})]),
    ],
)
def test_a_group_inherits_its_lists_and_keeps_to_its_device(target, rows):
    Path("tracked.toml").write_text(GROUPS)
    jobs = ukbench.list_jobs(suite="mixed", target=target)
    assert [(job.case.params["M"], job.target, job.config) for job in jobs] == rows
    assert {job.variant for job in jobs} == {"off"}


def test_a_case_is_added_beside_the_groups_and_a_bad_group_names_its_line():
    Path("tracked.toml").write_text(GROUPS)
    addition = ukbench.add_cases("matmul M=16 N=16 K=16 matmul M=64 N=64 K=64", suite="mixed")
    assert (len(addition.added), len(addition.already_tracked)) == (1, 1)
    assert [job.target for job in ukbench.list_jobs(suite="mixed")] == ["npu1", "npu1", "npu4"]
    Path("tracked.toml").write_text(f"{GROUPS}configs = [{{ cols = 9 }}]\n")
    with pytest.raises(ukbench.UsageError, match=r"tracked.toml:11.*cols=9: must be at most 8"):
        ukbench.list_jobs(suite="mixed")


def test_the_ci_suite_still_takes_the_cpus_options_and_has_both_simulations():
    jobs = ukbench.list_jobs(suite="ci", config={"cpu": "generic"}, compile_flags=["--a"])
    assert {job.target for job in jobs if "flags" in job.config} == {"cpu"}
    for target in ("npu1-sim", "npu4-sim"):
        sizes = {tuple(x.case.params[side] for side in "MNK") for x in jobs if x.target == target}
        assert sizes == {(512, 512, 4096), (512, 4096, 512), (4096, 512, 512)}
