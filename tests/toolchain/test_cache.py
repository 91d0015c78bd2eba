import shutil
from pathlib import Path

import pytest

from support import SMALL, check, check_module, stand_in_toolchain
from support.planted import planted_module
from ukbench.core.errors import RowError
from ukbench.process.processes import Processes
from ukbench.targets.user_flags import anchor_paths
from ukbench.toolchain.cache import Cache


def fill(cache, name, inputs="inputs"):
    target = Path(name)
    target.mkdir()
    hit = cache.fill(target, inputs, lambda: (target / "binary").write_text("built"))
    assert {path.name: path.read_text() for path in target.iterdir()} == {"binary": "built"}
    return hit


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "binary").write_text("bui1t"),
        lambda entry: (entry / "binary").unlink(),
        lambda entry: (entry / "extra").touch(),
        lambda entry: (entry / "manifest.json").write_text("{"),
        lambda entry: (entry / "manifest.json").unlink(),
        lambda entry: (shutil.rmtree(entry), entry.touch()),
    ],
)
def test_a_damaged_entry_is_rebuilt(damage):
    cache = Cache(Path("cache"))
    assert (fill(cache, "first"), fill(cache, "second")) == (False, True)
    damage(next(path for path in cache.folder.iterdir() if path.is_dir()))
    assert (fill(cache, "third"), fill(cache, "fourth")) == (False, True)


def test_a_failed_build_is_not_kept():
    def fail():
        raise RowError("timeout", "slow")

    with pytest.raises(RowError):
        Cache(Path("cache")).fill(Path(), "inputs", fail)
    assert not fill(Cache(Path("cache")), "first")
    assert not fill(Cache(Path("cache"), rebuild=True), "second")


def test_a_second_run_starts_no_compiler(monkeypatch):
    first = check()
    started, start = [], Processes.start

    def spy(self, command, *arguments, **options):
        started.append(Path(command[0]).name)
        return start(self, command, *arguments, **options)

    monkeypatch.setattr(Processes, "start", spy)
    second = check()
    assert set(started) == {"git"}
    for variant, row in second.items():
        assert row.build.cached
        assert row.ukernels_used == first[variant].ukernels_used


def compiled(**options):
    options = {"ukernels": "off", "check_only": False, "compile_only": True, **options}
    return next(iter(check(SMALL, **options).values())).build


def test_a_binary_does_not_depend_on_where_it_was_built():
    here = compiled(ukernels="custom")
    there = compiled(ukernels="custom", cache_dir="other cache", out="déjà vu")
    assert (there.cached, there.binary_sha256) == (False, here.binary_sha256)


def test_a_file_that_a_flag_names_is_part_of_the_key():
    flags = ["--iree-preprocessing-transform-spec-filename=spec.mlir"]
    spec = """module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
        transform.yield
      }
    }"""
    Path("spec.mlir").write_text(spec)
    assert [compiled(compile_flags=flags).cached for _ in range(2)] == [False, True]
    Path("spec.mlir").write_text(f"{spec}\n// edited")
    assert not compiled(compile_flags=flags).cached


def test_a_folder_that_a_flag_reads_is_never_served_stale():
    dump = "--iree-hal-dump-executable-files-to=dump"
    options = {"ukernels": "off", "config": {"data_tiling": False}}
    row = check(compile_flags=[dump], **options)["off"]
    dumped = Path("out", row.folder, "dump")
    assert list(dumped.glob("*.optimized.ll"))
    (source,) = dumped.glob("module_main_dispatch_0.mlir")
    original = source.read_text()
    Path("sources").mkdir()
    edited = Path("sources", source.name)
    flags = ["--iree-hal-substitute-executable-sources-from=sources"]
    for text, status in (("0.000000e+00", "ok"), ("1.000000e+00", "wrong")):
        edited.write_text(original.replace("0.000000e+00", text))
        assert check(compile_flags=flags, **options)["off"].status == status


def test_paths_inside_a_flags_value_are_found():
    for name in ("a.bc", "all"):
        Path(name).write_text(name)
    flags, key = anchor_paths(["--link=x86_64=a.bc,a.bc@main", "--ukernels=all", "--plain"])
    path = Path("a.bc").absolute()
    assert flags == [f"--link=x86_64={path},{path}@main", "--ukernels=all", "--plain"]
    assert len(key) == 2


def test_the_object_beside_a_module_comes_before_one_in_the_current_folder():
    Path("edit").mkdir()
    Path("edit/kernel.mlir").write_text(planted_module(SMALL, depth="K - 1"))
    Path("planted.o").rename("edit/planted.o")
    planted_module(SMALL)
    assert check(mlir="edit/kernel.mlir", ukernels="off")["off"].status == "wrong"


def test_a_rebuilt_compiler_is_another_compiler(tmp_path):
    iree = stand_in_toolchain(tmp_path / "iree")
    assert [compiled(iree_dir=iree).cached for _ in range(2)] == [False, True]
    (iree / "libIREECompiler.so").touch()
    assert not compiled(iree_dir=iree).cached


def test_an_edited_object_is_never_served_stale():
    text = planted_module(SMALL)
    assert check_module(text).status == "ok"
    assert planted_module(SMALL, depth="K - 1") == text
    assert check_module(text).status == "wrong"
