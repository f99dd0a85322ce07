"""How code outside the class makes, reads and writes a tensor, without touching its fields.

To read one, `placement_of(t)` gives its descriptor and view, and `plain_array(t)` its logical values.
Those two live in lower rooms, since they take any array. Data that is on the host stays there.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.core import storage
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.executor import run
from jaxnpu._src.placement.casts import Move
from jaxnpu._src.placement.descriptor import Placement


def from_storage(data: AnyArray, placement: Placement) -> NpuTensor:
    """A tensor over `data`, which is shaped as the placement's storage."""
    return NpuTensor._new(data, placement)


def from_values(values: AnyArray, placement: Placement | None = None) -> NpuTensor:
    """A tensor with these logical values: by default whole, row-major and in the format of its rank."""
    return NpuTensor._of(values) if placement is None else NpuTensor._holding(values, placement)


def as_tensor(x: ArrayLike, name: str = "t") -> NpuTensor:
    """`x` if it is a tensor; otherwise its values in the format of their rank."""
    return x if isinstance(x, NpuTensor) else from_values(as_array(x, name))


def with_values(t: NpuTensor, values: ArrayLike) -> NpuTensor:
    """The same view of a storage in which `values`, broadcast and converted, were written through it."""
    return t._written(..., "set", values)


def moved(t: NpuTensor, move: Move) -> NpuTensor:
    """Carries out a move that `placement/` planned."""
    old, new = t._placement.descriptor, move.placement.descriptor
    if move.own_values and not t._placement.is_whole:
        return from_values(t._values(), move.placement)
    if new == old:
        return from_storage(t.data, move.placement)
    if added := new.elements - old.elements:
        base = storage.untile(t.data, old).reshape(-1)
        xp = np if isinstance(base, np.ndarray) else jnp
        with jax.debug_nans(False):
            base = xp.concatenate([base, xp.full(added, uninitialised(t.dtype))])
            return from_storage(storage.tile(base.reshape(new.base_sizes), new), move.placement)
    there = old.recipe().inverse().then("reshape", new.base_sizes).followed_by(new.recipe())
    return from_storage(run(there, t.data), move.placement)


def refilled(t: NpuTensor, values: AnyArray, name: str) -> NpuTensor:
    """A tensor that lies as `t` does, with these values in their own type, and zeros outside its view."""
    return t._refilled(values, name)
