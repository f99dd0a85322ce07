"""`t.at[index]`, with the methods and keywords of JAX's own. They forward to `indexing.py`.

`indices_are_sorted` is taken and not used. It is a promise that can only make the work faster, and tiles lie
in another order anyway.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxnpu._src.core import indexing
from jaxnpu._src.core.array_indices import Bounds, Mode
from jaxnpu._src.core.indexing import Index
from jaxnpu._src.core.updates import Update

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor


def _updating(update: Update) -> Callable[..., "NpuTensor"]:
    """Makes the method for one kind of update."""

    def method(
        self: "IndexedPart",
        value: Any,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        wrap_negative_indices: bool = True,
    ) -> "NpuTensor":
        bounds = Bounds(mode, wrap_negative_indices, unique_indices=unique_indices)
        return indexing.write(self.tensor, self.index, update, value, bounds)

    method.__name__ = method.__qualname__ = update
    return method


@dataclass(frozen=True)
class IndexedPart:
    """What `t.at[index]` gives: a part of a tensor, ready to be read or updated."""

    tensor: "NpuTensor"
    index: Index

    def get(
        self,
        *,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        mode: Mode = None,
        fill_value: complex | None = None,
        wrap_negative_indices: bool = True,
    ) -> "NpuTensor":
        bounds = Bounds(mode, wrap_negative_indices, fill_value=fill_value)
        return indexing.read(self.tensor, self.index, bounds)

    set = _updating("set")
    add = _updating("add")
    subtract = _updating("subtract")
    multiply = _updating("multiply")
    divide = _updating("divide")
    power = _updating("power")
    min = _updating("min")
    max = _updating("max")
    apply = _updating("apply")
    mul = multiply


@dataclass(frozen=True)
class Indexer:
    """What `t.at` gives. It waits for an index."""

    tensor: "NpuTensor"

    def __getitem__(self, index: Index) -> IndexedPart:
        return IndexedPart(self.tensor, index)
