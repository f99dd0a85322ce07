"""What `t.at[index]` offers: the methods and keywords of JAX's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxnpu._src.core.indexing import Bounds, Index, Mode
from jaxnpu._src.core.updates import Update

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor


def _updating(update: Update) -> Callable[..., "NpuTensor"]:
    # Sortedness is a promise that may only make an update faster, and tiles lie in another order anyway.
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
        return self.tensor._written(self.index, update, value, bounds)

    method.__name__ = method.__qualname__ = update
    return method


@dataclass(frozen=True)
class IndexedPart:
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
        return self.tensor._read(self.index, Bounds(mode, wrap_negative_indices, fill_value))

    set, add, subtract = _updating("set"), _updating("add"), _updating("subtract")
    multiply, divide, power = _updating("multiply"), _updating("divide"), _updating("power")
    min, max, apply = _updating("min"), _updating("max"), _updating("apply")
    mul = multiply


@dataclass(frozen=True)
class Indexer:
    tensor: "NpuTensor"

    def __getitem__(self, index: Index) -> IndexedPart:
        return IndexedPart(self.tensor, index)
