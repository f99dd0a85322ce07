"""Hands an operator's values to its caller: in a new tensor, or in `out`."""

import jax
import numpy as np

from jaxnpu._src.core.interface import from_values, moved, with_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.operators import Result


def out_placement(out: NpuTensor | None, dtype: np.dtype) -> Placement | None:
    """Returns the placement of an operator's `out`, which must have the result's type."""
    if out is None:
        return None
    if not isinstance(out, NpuTensor):
        raise TypeError(f"out must be an NpuTensor, got {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out must have the result's type {dtype}, got {out.dtype}")
    return placement_of(out)


def deliver(values: jax.Array, result: Result, out: NpuTensor | None) -> NpuTensor:
    """Stores an operator's `values` as planned: in a new tensor, or in `out` once that is resized."""
    if out is None:
        return from_values(values, result.placement)
    for move in result.moves:
        out = moved(out, move)
    return with_values(out, values)
