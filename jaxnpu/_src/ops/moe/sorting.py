"""Sorts tokens by their experts.

Each of T tokens has k experts, which makes T * k pairs. Pair `t * k + j` is token t with its j-th expert.
"""

import importlib
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.base.dtypes import is_integer
from jaxnpu._src.ops.primitives import namespace


class Sorted(NamedTuple):
    """Two int32 permutations of T * k places, each the inverse of the other.

    Attributes:
      pair_of_row: which pair each sorted row holds.
      row_of_pair: which sorted row holds each pair.
    """

    pair_of_row: AnyArray
    row_of_pair: AnyArray


def sorted_by_expert(experts: AnyArray) -> Sorted:
    """The order of the pairs by their int32 experts, [T * k]. Those of one expert keep their own order."""
    xp = namespace(experts)
    pair_of_row = xp.argsort(experts, stable=True)
    row_of_pair = xp.argsort(pair_of_row)
    return Sorted(pair_of_row.astype(np.int32), row_of_pair.astype(np.int32))


def repeated_rows(x: AnyArray, rows: AnyArray) -> AnyArray:
    """`x[rows]`, for rows that are in range and may repeat."""
    if is_jax(x) and not is_integer(x.dtype) and rows.size:
        return importlib.import_module("jaxnpu._src.ops.moe.xla").repeated_rows(x, rows)
    return x[rows]
