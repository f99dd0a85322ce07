"""Products over groups of rows, or of terms, whose sizes are data.

NumPy takes the groups one by one. JAX cannot cut an array at a traced place, so `groups_xla.py` loops over
windows of a fixed size.
"""

import functools
import importlib
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.ops.checks import known
from jaxnpu._src.ops.matmuls.operands import Antiquant, Element, from_mx, unpacked
from jaxnpu._src.ops.matmuls.sums import product, sum_type
from jaxnpu._src.ops.primitives import as_indices, namespace


class StoredWeight(NamedTuple):
    """One weight as it is stored, or those of all groups along a first axis.

    Attributes:
      data: [K, N], which may be packed. For all groups it may be a list, which NumPy need not stack.
      scale: MX's or antiquant's.
      offset: antiquant's.
    """

    data: AnyArray
    scale: AnyArray | None = None
    offset: AnyArray | None = None

    def of_group(self, group: AnyArray) -> "StoredWeight":
        return StoredWeight(*(None if part is None else part[group] for part in self))


class Decoder(NamedTuple):
    """What turns a `StoredWeight` into a matrix. It is called only for the groups that have rows.

    Attributes:
      element: what the data holds.
      packed_axis: the axis along which it is packed, if it is.
      columns: N.
      antiquant: how the scale and the offset apply. Without it, a scale is MX's.
    """

    element: Element
    packed_axis: int
    columns: int
    antiquant: Antiquant | None = None

    def matrix(self, weight: StoredWeight) -> AnyArray:
        """[K, N], in int8 or a floating type."""
        values = unpacked(weight.data, self.element, self.packed_axis)
        if self.antiquant is not None:
            return self.antiquant.applied(values, weight.scale, weight.offset)
        return values if weight.scale is None else from_mx(values, weight.scale, axis=-2)


def group_ends(group_list: AnyArray, size: int, axis_name: str, *, is_cumulative: bool) -> AnyArray:
    """Where each group ends on an axis of this size. Known ends are checked, and traced ones are clipped."""
    if group_list.ndim != 1 or group_list.size == 0:
        raise ValueError(f"group_list must have one entry for each group, got shape {list(group_list.shape)}")
    values = known(group_list)
    if values is None:
        xp = namespace(group_list)
        entries = xp.clip(as_indices(group_list, "group_list", in_jax=True), 0, size)
        ends = xp.maximum.accumulate(entries) if is_cumulative else entries.cumsum(dtype=np.int32)
        return xp.minimum(ends, size)

    entries = as_indices(values, "group_list", in_jax=False).astype(np.int64)
    ends = entries if is_cumulative else entries.cumsum()
    meaning = "cumulative ends (group_list_type=0)" if is_cumulative else "counts (group_list_type=1)"
    if (np.diff(ends, prepend=0) < 0).any():
        raise ValueError(f"group_list holds {meaning}, but {values} gives a group a negative size")
    if ends[-1] > size:
        raise ValueError(f"group_list holds {meaning} that reach {ends[-1]}, but x has {axis_name} = {size}")
    return ends.astype(np.int32)


def group_starts(ends: AnyArray) -> AnyArray:
    xp = namespace(ends)
    return xp.concatenate([xp.zeros_like(ends[:1]), ends[:-1]])


def owners(ends: AnyArray, size: int) -> AnyArray:
    """The group of each place on an axis. Places after the last group count as its own."""
    xp = namespace(ends)
    return xp.searchsorted(ends[:-1], xp.arange(size, dtype=np.int32), side="right")


def product_by_rows(x: AnyArray, weights: StoredWeight, decoder: Decoder, ends: AnyArray) -> AnyArray:
    """Sums [M, N], in which each group of the rows of `x` meets its own weight. Later rows are zero."""
    if is_jax(x):
        return _in_jax().product_by_rows(x, weights, decoder, ends)
    sums = np.zeros((len(x), decoder.columns), sum_type(x.dtype))
    for group, rows in _filled_groups(ends):
        sums[rows] = product(x[rows], decoder.matrix(weights.of_group(group)))
    return sums


def product_by_terms(a: AnyArray, b: AnyArray, ends: AnyArray) -> AnyArray:
    """float32 [G, M, N]: `a.T @ b` over each group of the rows of a [K, M] and b [K, N], which are floats."""
    if is_jax(a):
        return _in_jax().product_by_terms(a, b, ends)
    sums = np.zeros((len(ends), a.shape[1], b.shape[1]), np.float32)
    for group, terms in _filled_groups(ends):
        sums[group] = product(a[terms].T, b[terms])
    return sums


def _filled_groups(ends: np.ndarray) -> list[tuple[int, slice]]:
    bounds = enumerate(zip(group_starts(ends).tolist(), ends.tolist(), strict=True))
    return [(group, slice(start, end)) for group, (start, end) in bounds if start < end]


@functools.cache
def _in_jax() -> ModuleType:
    return importlib.import_module("jaxnpu._src.ops.matmuls.groups_xla")
