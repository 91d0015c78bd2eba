"""The kinds of work that the rewrite finds, described without MLIR's bindings."""

from .attention import Attention
from .contraction import Contraction
from .quantised import QuantisedContraction
from .task import Task

Work = Contraction | QuantisedContraction | Attention | Task
