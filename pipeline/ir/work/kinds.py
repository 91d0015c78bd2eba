"""The kinds of work that the rewrite finds, described without MLIR's bindings."""

from dataclasses import dataclass

from .attention import Attention
from .contraction import Contraction
from .convolution import Convolution
from .quantised import QuantisedContraction
from .rowwise import Rowwise
from .task import Task


@dataclass(frozen=True)
class Dynamic:
    """Some of its sizes show only at the call, and stand as symbols."""

    work: Contraction | QuantisedContraction | Attention | Rowwise


Work = Contraction | QuantisedContraction | Convolution | Attention | Rowwise | Dynamic | Task
