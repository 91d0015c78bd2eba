"""Contractions as real files spell them, through `custom` and against NumPy."""

import random
from pathlib import Path

import numpy as np
import pytest

from support import check
from ukbench.tensors import TensorType

SUMS = {"f32": "f32", "bf16": "f32", "f16": "f32", "i8": "i32", "i32": "i32"}


class Function:
    """Gathers several contractions, so that one compile checks them all."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.arguments, self.results = [], [], []

    def emit(self, text):
        self.lines.append(f"  %v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def tensor(self, type_, is_constant=False):
        values = self.numbers.integers(-3, 4, type_.shape)
        if is_constant:
            digits = values.astype(type_.numpy).tobytes().hex()
            return self.emit(f'arith.constant dense<"0x{digits}"> : {type_}'), values
        self.arguments.append((type_, values))
        return f"%arg{len(self.arguments) - 1}", values

    def generic(self, operands, indices, body):
        loops = [x for x in "bmnk" if x in "".join(indices)]
        kinds = ", ".join('"parallel"' if x in indices[-1] else '"reduction"' for x in loops)
        elements = ", ".join(f"%e{i}: {type_.dtype}" for i, (_, type_) in enumerate(operands))
        head = f"linalg.generic {{indexing_maps = {maps(indices)}, iterator_types = [{kinds}]}}"
        region = f"{{ ^bb0({elements}): {body} }}"
        return self.emit(f"{head} {ins_and_outs(operands)} {region} -> {operands[-1][1]}")

    def operand(self, indices, sizes, dtype, widens, is_constant):
        stored = self.rng.choice([indices, indices, indices[:-2] + indices[:-3:-1], indices[-2:]])
        type_ = TensorType(tuple(sizes[x] for x in stored), dtype)
        name, values = self.tensor(type_, is_constant)
        wanted = TensorType(tuple(sizes[x] for x in indices), dtype)
        if stored != indices:
            operands = [(name, type_), (self.emit(f"tensor.empty() : {wanted}"), wanted)]
            if len(stored) == len(indices) and self.rng.random() < 0.5:
                order = [stored.index(x) for x in indices]
                name = self.emit(f"linalg.transpose {ins_and_outs(operands)} permutation = {order}")
            else:
                name = self.generic(operands, [stored, indices], f"linalg.yield %e0 : {dtype}")
        if widens:
            wide = wanted.of(SUMS[dtype])
            if self.rng.random() < 0.5:
                name = self.emit(f"{extension(dtype)} {name} : {wanted} to {wide}")
            else:
                body = f"%w = {extension(dtype)} %e0 : {dtype} to {wide.dtype}"
                body += f" linalg.yield %w : {wide.dtype}"
                operands = [(name, wanted), (self.emit(f"tensor.empty() : {wide}"), wide)]
                name = self.generic(operands, [indices] * 2, body)
            wanted = wide
        return (name, wanted), stored, values

    def contraction(self, dtype):
        rng, total = self.rng, SUMS[dtype]
        sizes = {"b": rng.randint(2, 3), "m": rng.choice([2, 7, 33, 50])}
        sizes |= {"n": rng.randint(2, 70), "k": rng.randint(2, 90)}
        batch, style = (
            rng.choice(["", "", "b"]),
            rng.choice(["named", "maps", "contract", "generic"]),
        )
        pairs = ("mk", "kn", "mn")
        indices = [batch + (x if style == "named" else rng.choice([x, x[::-1]])) for x in pairs]
        indices[2] = f"{batch}mn" if style == "maps" else indices[2]
        widens = dtype != total and rng.random() < 0.5
        a, a_indices, a_values = self.operand(indices[0], sizes, dtype, widens, False)
        b, b_indices, b_values = self.operand(indices[1], sizes, dtype, widens, rng.random() < 0.4)
        result = TensorType(tuple(sizes[x] for x in indices[2]), total)
        zeros = f"arith.constant dense<{'0' if total == 'i32' else '0.0'}> : {result}"
        start, initial = self.tensor(result) if rng.random() < 0.5 else (self.emit(zeros), 0)
        operands, named = [a, b, (start, result)], f"linalg.{'batch_' * len(batch)}matmul"
        if style == "generic":
            name = self.generic(operands, indices, multiply_add(a[1].dtype, total))
        else:
            head = "linalg.contract" if style == "contract" else named
            head += f" indexing_maps = {maps(indices)}" * (style != "named")
            name = self.emit(f"{head} {ins_and_outs(operands)} -> {result}")
        ones = np.ones(result.shape, int)
        spec = f"{a_indices},{b_indices},{indices[2]}->{indices[2]}"
        self.results.append((name, result, np.einsum(spec, a_values, b_values, ones) + initial))

    def save(self):
        """Returns the case."""
        arguments = ", ".join(f"%arg{i}: {type_}" for i, (type_, _) in enumerate(self.arguments))
        names, types = (", ".join(str(each[i]) for each in self.results) for i in (0, 1))
        lines = [f"func.func @f({arguments}) -> ({types}) {{", *self.lines]
        Path("f.mlir").write_text("\n".join([*lines, f"return {names} : {types} }}"]))
        words = []
        for kind, entries in (("inputs", self.arguments), ("expected", self.results)):
            for index, entry in enumerate(entries):
                np.save(f"{kind}{index}.npy", entry[-1])
            words.append(f"{kind}=[{','.join(f'{kind}{i}.npy' for i in range(len(entries)))}]")
        return f"f.mlir tolerance=0 {' '.join(words)}"


def extension(dtype):
    return "arith.extsi" if dtype == "i8" else "arith.extf"


def multiply_add(dtype, total):
    kind, factors, text = "i" if total == "i32" else "f", "%e0, %e1", ""
    if dtype != total:
        text = " ".join(f"%w{i} = {extension(dtype)} %e{i} : {dtype} to {total}" for i in (0, 1))
        factors = "%w1, %w0"
    text += f" %p = arith.mul{kind} {factors} : {total} %s = arith.add{kind} %p, %e2 : {total}"
    return f"{text} linalg.yield %s : {total}"


def maps(indices):
    loops = ", ".join(x for x in "bmnk" if x in "".join(indices))
    return f"[{', '.join(f'affine_map<({loops}) -> ({comma_separated(x)})>' for x in indices)}]"


def comma_separated(letters):
    return ", ".join(letters)


def ins_and_outs(operands):
    *ins, (out, out_type) = operands
    names, types = (", ".join(str(each[i]) for each in ins) for i in (0, 1))
    return f"ins({names} : {types}) outs({out} : {out_type})"


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(x, marks=pytest.mark.full) for x in range(5, 40))]
)
@pytest.mark.sampled
def test_custom_takes_them_all_and_is_exact(seed):
    function = Function(seed)
    for dtype in [*SUMS] * 2:
        function.contraction(dtype)
    row = check(function.save(), ukernels="custom", check_runs=2)["custom"]
    assert (row.status, row.rewrite.taken) == ("ok", 10), row.message


def test_a_transpose_and_an_extension_in_front_cost_no_dispatch():
    Path("f.mlir").write_text("""
      !narrow = tensor<40x40xbf16>
      !wide = tensor<40x40xf32>
      func.func @f(%a: !narrow, %b: !narrow, %c: !wide) -> !wide {
        %empty = tensor.empty() : !narrow
        %turned = linalg.transpose ins(%b : !narrow) outs(%empty : !narrow) permutation = [1, 0]
        %left = arith.extf %a : !narrow to !wide
        %right = arith.extf %turned : !narrow to !wide
        %sums = linalg.matmul ins(%left, %right : !wide, !wide) outs(%c : !wide) -> !wide
        return %sums : !wide
      }""")
    row = check("f.mlir", ukernels="custom")["custom"]
    assert (row.status, row.build.dispatches, "_bf16_" in row.ukernels_used[0]) == ("ok", 1, True)
