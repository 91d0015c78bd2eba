"""The edits that kernel_mutants.py makes to ukernels/cpu, each with a case that reaches it."""

from typing import NamedTuple


class Mutant(NamedTuple):
    kind: str
    file: str
    old: str
    new: str
    case: str


TAIL, INDEX, RESCALE = "drop a tail", "shift an index", "skip a rescale"
NARROW, HARMLESS = "narrow a sum", "harmless"

# No size is a multiple of a tile, and each sum takes several blocks.
PACKED = "matmul M=301 N=101 K=2101 dtype=f32"
PACKED_BF16 = "matmul M=301 N=101 K=2101 dtype=bf16 out=bf16 bias=row"
PACKED_I8 = "matmul M=301 N=101 K=2101 dtype=i8"
DOTS = "matmul M=3 N=101 K=4099 dtype=f16 transpose_b=true"
ROWS = "matmul M=3 N=101 K=4099 dtype=bf16"
FLASH = "attention H=2 Sq=70 Sk=1031 D=40 dtype=f32"
FLASH_BF16 = "attention H=4 Hkv=2 Sq=70 Sk=1031 D=64 dtype=bf16 causal=bottom_right"
MASKED = "attention H=2 Sq=70 Sk=333 D=40 dtype=f16 mask=additive"
PAGED = "paged_attention H=32 Hkv=2 D=32 P=16 lengths=[1031,70]"
FEW_ROWS = "paged_attention H=4 Hkv=2 D=128 P=16 lengths=[1031,70] dtype=f16"
TASKS = "paged_attention H=16 D=32 P=32 lengths=[101,70] cut=batch"
# One term of so many is easily lost in a bound that is too wide.
LONG_SUM = "matmul M=3 N=101 K=16385 dtype=bf16 out=bf16"
LONG_KEYS = "attention Sq=9 Sk=8195 D=64 dtype=bf16"
LONG_PAGES = "paged_attention H=16 D=128 P=128 context=8192"


def truncated(value: str, bits: int) -> str:
    """C for a vector of f32 without its last bits: 16 leave bf16's precision, and 13 f16's."""
    return f"(vector_t)((bits_t)({value}) & ~0u << {bits})"


def rounded(value: str, bits: int) -> str:
    return truncated(f"(bits_t)({value}) + {1 << bits - 1}", bits)


_PRODUCT = "multiply_add_in_order(sums[m][v], a, b[v])"
_ROW_PRODUCT = "multiply_add_in_order(sums[m][v], a, values[v])"
_DOT = "multiply_add(sums[m][n], a[m], weights[n])"
_TOKEN = "multiply_add_in_order(sums[v][r], broadcast(weights[r]), values[v])"
_SCORE = "multiply_add_in_order(sums[i][r], queries[r], values[i])"
_PARTIAL = "PARTIAL_STRIDE_N, sums, count"
_WEIGHTS = "sums[v] * rescale[v] + added[v]"
_ADDED = "added[v] += scores"
_TOTALS = "totals[i][v] = sums[i][v]"
_STEPS = "CEIL_DIV(MIN(BLOCK_K, CALL_K - (k)), DEPTH_GROUP)"
_LAST_COLUMNS = "MAY_HAVE_REST(SIZE_N, TILE_N) && n < columns"
_KEYS = "MIN(BLOCK_KEYS, limit - key)"
_LAST_ROW = "row + MIN(v * LANES + lane, rows - 1)"

# By case: the kind of fault, the file, its text, and what replaces that.
_EDITS = {
    PACKED: [
        (TAIL, "matmul_tile.h", "if (steps % PART_STEPS)", "if (0)"),
        (TAIL, "matmul_tile.h", _STEPS, f"({_STEPS} - IS_LAST_BLOCK(k))"),
        (TAIL, "matmul.h", _LAST_COLUMNS, "0"),
        (TAIL, "matmul_packed.c", "m < rows; m += TILE_M", "m + TILE_M <= rows; m += TILE_M"),
        (INDEX, "matmul_packed.c", "b + k * B_STRIDE_K,", "b + (k - !!k) * B_STRIDE_K,"),
        (NARROW, "matmul_tile.h", _PRODUCT, rounded(_PRODUCT, 13)),
        (NARROW, "matmul_sums.h", _PARTIAL, f"PARTIAL_STRIDE_N, {rounded('sums', 13)}, count"),
        (NARROW, "matmul_sums.h", _PARTIAL, f"PARTIAL_STRIDE_N, {rounded('sums', 10)}, count"),
        (HARMLESS, "matmul_tile.h", "prefetch_tile(next_c, k, part);", ""),
    ],
    PACKED_BF16: [
        (TAIL, "matmul_tile.h", _STEPS, f"({_STEPS} - IS_LAST_BLOCK(k))"),
        (INDEX, "cursor.h", " + n * OPERAND_STRIDE(i, 2)", ""),
        (
            TAIL,
            "epilogue.h",
            "elements, stride, count)",
            "elements, stride, count >= LANES ? count : 0)",
        ),
        (NARROW, "matmul_tile.h", _PRODUCT, rounded(_PRODUCT, 16)),
    ],
    PACKED_I8: [
        (TAIL, "pack.h", "if (k < depth)\n    pack_b_step", "if (0)\n    pack_b_step"),
        (NARROW, "matmul_tile.h", _PRODUCT, f"(vector_t)((ints_t){_PRODUCT} << 16 >> 16)"),
        (INDEX, "matmul_packed.c", "+ k * A_STRIDE_K;", "+ (k - !!k) * A_STRIDE_K;"),
    ],
    DOTS: [
        (TAIL, "matmul_dots.c", "MAY_HAVE_REST(SIZE_K, VECTOR_DEPTH) && k < depth", "0"),
        (TAIL, "matmul.h", _LAST_COLUMNS, "0"),
        (INDEX, "matmul_dots.c", "b + n * lead, depth", "b + n / 2 * lead, depth"),
        (NARROW, "matmul_dots.c", _DOT, rounded(_DOT, 13)),
    ],
    ROWS: [
        (TAIL, "matmul_rows.c", "if (CALL_K % BLOCK_K)", "if (0)"),
        (INDEX, "matmul_rows.c", "a[first_row + m][step]", "a[first_row + m][step - !!step]"),
        (NARROW, "matmul_rows.c", _ROW_PRODUCT, rounded(_ROW_PRODUCT, 13)),
    ],
    FLASH: [
        (TAIL, "attention.c", "(int64_t)KEYS)", "(int64_t)KEYS - 1)"),
        (TAIL, "attention_tiles.h", "for (; step < steps; ++step)", "for (; 0; ++step)"),
        (INDEX, "flash.h", "value_row(head, key + i)", "value_row(head, key + i - !!i)"),
        (RESCALE, "attention_tiles.h", "totals[i][v] * rescale[v]", "totals[i][v]"),
        (RESCALE, "softmax.h", _WEIGHTS, "sums[v] + added[v]"),
        (NARROW, "softmax.h", _WEIGHTS, rounded(_WEIGHTS, 13)),
        (NARROW, "attention_tiles.h", _TOTALS, f"totals[i][v] = {rounded('sums[i][v]', 13)}"),
        (NARROW, "functions.h", "f * 1.32647291e-3f + 9.67151264e-3f", "f * 0 + 9.67151264e-3f"),
        (HARMLESS, "flash.h", "broadcast(LOWEST)", "broadcast(-1e30f)"),
    ],
    FLASH_BF16: [
        (TAIL, "flash.h", _KEYS, "MIN(BLOCK_KEYS, limit - key - 1)"),
        (INDEX, "softmax.h", "band->limits[v] > (int32_t)", "band->limits[v] >= (int32_t)"),
        (INDEX, "attention.c", "MAX(KEY_LIMIT(row), 0)", "MAX(KEY_LIMIT(row) - 1, 0)"),
        (RESCALE, "attention_tiles.h", "totals[i][v] * rescale[v]", "totals[i][v]"),
        (RESCALE, "softmax.h", _WEIGHTS, "sums[v] + added[v]"),
        (NARROW, "softmax.h", _ADDED, f"added[v] = {truncated('added[v]', 16)}, {_ADDED}"),
        (HARMLESS, "functions.h", "f * 1.32647291e-3f + 9.67151264e-3f", "f * 0 + 9.67151264e-3f"),
    ],
    MASKED: [
        (TAIL, "attention.c", "i < count; i += LANES", "i + LANES <= count; i += LANES"),
        (INDEX, "attention.c", f"MASK_ROW({_LAST_ROW})", "MASK_ROW(row)"),
        (RESCALE, "softmax.h", "maxima[v] = largest[v];", ""),
    ],
    PAGED: [
        (TAIL, "paging.h", "MAX(lengths[sequence], 0)", "MAX(lengths[sequence] - 1, 0)"),
        (INDEX, "paging.h", "MAX(lengths[sequence], 0)", "MAX(lengths[sequence] + 1, 0)"),
        (INDEX, "paging.h", "+ sequence->kv_head)", "+ 0)"),
        (INDEX, "paging.h", "sequence->pages[token / PAGE_TOKENS]", "(token / PAGE_TOKENS)"),
        (RESCALE, "attention_tiles.h", "totals[i][v] * rescale[v]", "totals[i][v]"),
        (NARROW, "attention_tiles.h", _TOTALS, f"totals[i][v] = {truncated('sums[i][v]', 16)}"),
    ],
    FEW_ROWS: [
        (TAIL, "few_rows.h", "for (; key < count; key +=", "for (; 0; key +="),
        (INDEX, "few_rows.h", "* rescale[lane + r]", "* rescale[lane]"),
        (RESCALE, "few_rows.h", " * rescale[lane + r]", ""),
        (NARROW, "few_rows.h", _TOKEN, rounded(_TOKEN, 13)),
        (NARROW, "few_rows.h", _SCORE, rounded(_SCORE, 13)),
    ],
    TASKS: [
        (TAIL, "paged_scores.c", "size_t token = limit; token", "size_t token = limit + 1; token"),
        (INDEX, "paged_values.c", "start = first_page * PAGE_TOKENS", "start = 0"),
        (RESCALE, "paged_merge.c", "old_share *= exponential(old - largest);", ""),
        (RESCALE, "paged_merge.c", "exponential(current - largest)", "broadcast(1)"),
        (NARROW, "paged_softmax.c", "+= weight;", f"= {rounded('added[v] + weight', 16)};"),
    ],
    LONG_SUM: [
        (TAIL, "matmul_rows.c", "if (CALL_K % BLOCK_K)", "if (0)"),
        (NARROW, "matmul_rows.c", _ROW_PRODUCT, rounded(_ROW_PRODUCT, 13)),
    ],
    LONG_KEYS: [
        (TAIL, "attention.c", "(int64_t)KEYS)", "(int64_t)KEYS - 1)"),
        (NARROW, "attention_tiles.h", _TOTALS, f"totals[i][v] = {truncated('sums[i][v]', 16)}"),
        (NARROW, "softmax.h", _WEIGHTS, rounded(_WEIGHTS, 16)),
    ],
    LONG_PAGES: [
        (TAIL, "paging.h", "MAX(lengths[sequence], 0)", "MAX(lengths[sequence] - 1, 0)"),
        (NARROW, "softmax.h", _WEIGHTS, rounded(_WEIGHTS, 16)),
    ],
}
MUTANTS = [Mutant(*edit, case) for case, edits in _EDITS.items() for edit in edits]
