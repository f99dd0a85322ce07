"""The quantisers' `group_index`: where each group of rows ends, so that the last is the count of rows."""

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.ops.checks import INDICES, check_shape, check_type, known
from jaxnpu._src.ops.primitives import as_indices, namespace


def checked_ends(group_index: AnyArray, x: AnyArray, rows: int) -> AnyArray:
    """The ends as int32 [G], in the library of `x`. If they are known, they must cover the rows exactly."""
    check_type(group_index, "group_index", INDICES)
    check_shape(group_index, "group_index", ["G"])
    if group_index.size == 0:
        raise ValueError(f"group_index must hold at least one end, such as [{rows}]; got none")
    ends = as_indices(group_index, "group_index", in_jax=is_jax(x))
    known_ends = known(ends)
    if known_ends is None:
        return ends
    if known_ends[-1] != rows or (np.diff(known_ends, prepend=0) < 0).any():
        raise ValueError(
            f"group_index holds cumulative ends, which go from 0 or more up to the {rows} rows and never "
            f"fall; got {known_ends}"
        )
    return ends


def group_of_each_row(ends: AnyArray, rows: int) -> AnyArray:
    """The index of each row's group, [rows]."""
    xp = namespace(ends)
    return xp.searchsorted(ends, xp.arange(rows, dtype=np.int32), side="right")
