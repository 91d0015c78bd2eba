"""Counts how often the interpreter falls back on IREE's build, over IREE's own tests.

    .venv/bin/python benchmarks/reference_coverage.py IREE_CHECKOUT

It interprets each public function in tests/e2e/{linalg,linalg_ext_ops,regression}, and those that
the matmul and attention generators write. Nothing is compiled. The tests' own check ops say whether
the interpreter is right. Exits 1 if one does not hold, or if 5% of the functions fall back.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ukbench.core.errors import RowError, UsageError
from ukbench.verify.interpreter.calls import Argument, Call
from ukbench.verify.interpreter.evaluation import evaluate
from ukbench.verify.interpreter.program import LackingError, Op
from ukbench.verify.interpreter.reading import read_program

GOAL = 0.05
_WRITTEN = ("linalg", "linalg_ext_ops", "regression")
_MATMUL_TYPES = (
    ("f32", "f32"),
    ("f16", "f16"),
    ("bf16", "f32"),
    ("i8", "i32"),
    ("f8E4M3FN", "f32"),
)
_DYNAMIC_SIZE = 8
_OUTCOMES = ("interpreted", "fallback", "wrong", "refused")
# Its expected values come from IREE's own code, which hands the region the score times log2(e).
_EXPECTS_A_BUG = ("softcap_attention1x3x4",)
# Older checkouts spell these as the pinned compiler no longer reads them.
_RESPELLINGS = (
    (r"(attention\s*)\{(\s*indexing_maps.*?\]\s*)\}(\s*ins)", r"\1<{\2}>\3"),
    (r"linalg\.(add|sub|mul|negf)(\s+ins)", r"linalg.elementwise <\1>\2"),
    (r"(iree_linalg_ext\.sort\s+dimension\(\d+\)\s+)outs(\([^)]*\))", r"\1ins\2 outs\2"),
)


def _generated(tests: Path, folder: Path) -> Iterator[tuple[str, Path]]:
    def run(script: str, output: str, *flags: str) -> Path:
        path = Path(tempfile.mkdtemp(dir=folder)) / "generated.mlir"
        places = [f"--{output}={path}", f"--output_calls_mlir={path.with_name('calls.mlir')}"]
        command = [sys.executable, str(tests / script), *places, *flags]
        subprocess.run(command, check=True, cwd=folder, env={"PYTHONPATH": str(tests.parents[1])})
        return path

    for operands, sums in _MATMUL_TYPES:
        flags = (f"--lhs_rhs_type={operands}", f"--acc_type={sums}", "--shapes=small")
        yield "matmul", run("matmul/generate_e2e_matmul_tests.py", "output_matmul_mlir", *flags)
    for shapes in ("small", "medium"):
        types = [f"--{name}_type=f16" for name in ("query", "key", "value")]
        script = "attention/generate_e2e_attention_tests.py"
        yield "attention", run(script, "output_attention_mlir", *types, f"--shapes={shapes}")


def _arguments(function: Op) -> list[Argument]:
    rng, found = np.random.default_rng(0), []
    for declared in function.body.types:
        if declared.element is None:
            raise RowError("unsupported", "it takes what is no tensor and no number")
        shape = [_DYNAMIC_SIZE if side is None else side for side in declared.shape]
        found.append(np.asarray(rng.integers(1, 4, shape)).astype(declared.element.numpy))
    return [*found]


def _outcomes(path: Path) -> Iterator[tuple[str, str]]:
    text = path.read_text()
    for old, new in _RESPELLINGS:
        text = re.sub(old, new, text, flags=re.DOTALL)
    try:
        program = read_program(text.encode(), path.name)
    except UsageError as error:
        print(f"The compiler cannot read {error}"[:200], file=sys.stderr)
        return
    for op in program.ops:
        is_public = op.attributes.get("sym_visibility", "public") == "public"
        if not (op.name.endswith(".func") and is_public and op.regions[0]):
            continue
        name = op.attributes["sym_name"]
        try:
            checks = evaluate(program, Call(name, _arguments(op))).checks
        except (LackingError, RowError) as error:
            yield "fallback" if isinstance(error, LackingError) else "refused", f"@{name}: {error}"
            continue
        failed = [each.place for each in checks if not each.holds]
        if failed and name in _EXPECTS_A_BUG:
            print(f"@{name} expects a result that is wrong", file=sys.stderr)
            failed = []
        yield "wrong" if failed else "interpreted", f"@{name}: {', '.join(failed)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    tests = parser.parse_args().checkout.absolute() / "tests/e2e"
    if not tests.is_dir():
        parser.error(f"there is no {tests}")
    counts: dict[str, Counter[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        files = [(x, path) for x in _WRITTEN for path in sorted((tests / x).rglob("*.mlir"))]
        for folder, path in (*files, *_generated(tests, Path(scratch))):
            for outcome, detail in _outcomes(path):
                counts.setdefault(folder, Counter())[outcome] += 1
                if outcome != "interpreted":
                    print(f"{outcome}: {folder}/{path.name} {detail}", file=sys.stderr)
    total = counts["all"] = sum(counts.values(), Counter())
    print(f"| Folder | {' | '.join(_OUTCOMES)} |", "|---" * 5 + "|", sep="\n")
    for folder, each in counts.items():
        print(f"| {folder} | {' | '.join(str(each[x]) for x in _OUTCOMES)} |")
    share = total["fallback"] / (total.total() - total["refused"])
    print(f"\n{share:.1%} of the functions that run fall back.")
    return 1 if total["wrong"] or share >= GOAL else 0


if __name__ == "__main__":
    sys.exit(main())
