"""Gives an exported or imported model its weights, and so makes it a module of its own."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.tensors import Signature
from ..ir.entry import FunctionAnalysis
from ..ir.reader import call_reader
from ..ir.sources import Source
from ..process.child import ChildModule
from ..toolchain.context import Context
from .exported import WEIGHTS_FILE, Exported

if TYPE_CHECKING:
    from ..ir import counting, weights
else:
    counting = ChildModule("ukbench.ir.counting")
    weights = ChildModule("ukbench.ir.weights")


def bind_model(
    exported: Exported, name: str, folder: Path, context: Context
) -> tuple[Signature, dict[str | None, Source], FunctionAnalysis]:
    """There is a source for each form."""
    archive = str(folder / WEIGHTS_FILE) if (folder / WEIGHTS_FILE).exists() else None
    signature = Signature(exported.inputs, exported.results, weights=archive)
    generic_form = not context.toolchain.is_bundled
    texts = {
        form: call_reader(context, weights.bind_weights, *module, signature, generic_form)
        for form, module in exported.modules.items()
    }
    sizes = [each.shape for each in (*exported.inputs, *exported.results)]
    counted = texts.get("fused") or next(iter(texts.values()))
    analysis = call_reader(context, counting.analyse_function, counted, name, "main", sizes)
    keeps_f64 = signature.has_f64 or analysis.computes_in_f64
    sources = {form: Source(text, keeps_f64=keeps_f64) for form, text in texts.items()}
    return replace(signature, overwritable=analysis.overwritable), sources, analysis
