"""`ukbench.compare` and `ukbench.merge`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import UsageError
from ..diagnose.explain.explaining import with_causes
from ..diagnose.explain.gathering import Prober
from ..gate.comparing import Gate
from ..gate.findings import Comparison, write_comparison
from ..gate.merging import merge_results
from ..matrix.rules import parse_threshold
from ..matrix.tracked import load_matrix
from ..results.file import COMPARISON_FILE, Results, load_results
from ..toolchain.context import Report, open_context
from ..toolchain.settings import Settings, require_seconds
from .aliases import PathLike

DEFAULT_THRESHOLD = 5.0
DEFAULT_GATE_BUDGET = 4.0


def require_gate_options(threshold: float, budget: float, budget_option: str) -> None:
    try:
        parse_threshold(threshold)
    except UsageError as error:
        raise UsageError(f"--threshold {error}") from None
    require_seconds(budget_option, budget)


def compare(
    base: PathLike,
    new: PathLike,
    *,
    matrix: PathLike | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    budget: float = DEFAULT_GATE_BUDGET,
    retime_identical: bool = False,
    progress: Report | None = None,
) -> Comparison:
    """Judge the run in `new` against that in `base`, and write comparison.json beside it."""
    require_gate_options(threshold, budget, "--budget")
    before, after = load_results(base), load_results(new)
    if not matrix and after.matrix and not Path(after.matrix).is_file():
        raise UsageError(
            f"{new} ran with the matrix {after.matrix}, which is not here. Its rules are part of "
            "the gate, so name it with --matrix"
        )
    matrix = matrix or after.matrix
    tracked = load_matrix(Path(matrix) if matrix else None)
    with (
        open_context(Settings(), progress) as context,
        tempfile.TemporaryDirectory(prefix="ukbench-") as scratch,
    ):
        prober = Prober(Path(scratch), context)
        options = (threshold, budget, retime_identical)
        gate = Gate(before, after, tracked, context, prober.retimer, *options)
        comparison = with_causes(gate.compare(), before, after, prober)
    write_comparison(comparison, Path(after.folder or "", COMPARISON_FILE))
    return comparison


def merge(folders: Sequence[PathLike], out: PathLike, *, progress: Report | None = None) -> Results:
    """Join shards, with their rows' folders and their comparisons."""
    return merge_results([*map(Path, folders)], Path(out), progress or (lambda _: None))
