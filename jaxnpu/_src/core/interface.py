"""How code outside the class makes, reads and writes a tensor, without touching its fields.

To read one, `placement_of(t)` gives its descriptor and view, and `plain_array(t)` its logical values.
Those two live in lower rooms, since they take any array. Data that is on the host stays there.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, ArrayLike
from jaxnpu._src.base.dtypes import uninitialised
from jaxnpu._src.core import indexing, storage
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.executor import run
from jaxnpu._src.placement.casts import Move
from jaxnpu._src.placement.descriptor import Descriptor, Placement


def from_storage(data: AnyArray, placement: Placement) -> NpuTensor:
    """Makes a tensor over `data`, which is shaped as the placement's storage."""
    return NpuTensor._new(data, placement)


def from_values(values: AnyArray, placement: Placement | None = None) -> NpuTensor:
    """Makes a tensor of logical values: by default whole, row-major and in the format of its rank."""
    return NpuTensor._from_values(values, placement)


def as_tensor(x: ArrayLike, name: str = "t") -> NpuTensor:
    """Returns a tensor as it is, and stores any other values in the format of their rank."""
    return x if isinstance(x, NpuTensor) else from_values(as_array(x, name))


def with_values(t: NpuTensor, values: ArrayLike) -> NpuTensor:
    """Writes `values`, broadcast and converted, through the view of `t`. The rest of the storage is kept."""
    return indexing.write(t, ..., "set", values)


def refilled(t: NpuTensor, values: AnyArray, name: str) -> NpuTensor:
    """Makes a tensor that lies as `t` does, with `values` in their own type, and zeros outside its view."""
    return t._refilled(values, name)


def moved(t: NpuTensor, move: Move) -> NpuTensor:
    """Carries out a move that `placement/` planned."""
    if move.own_values and not t._placement.is_whole:
        return from_values(t._values(), move.placement)

    old = t._placement.descriptor
    new = move.placement.descriptor
    if new == old:
        return from_storage(t.data, move.placement)
    if new.elements != old.elements:
        return from_storage(_grown(t.data, old, new), move.placement)
    # Untiling and tiling again are joined into one recipe, so that they run as one program.
    recipe = old.recipe().inverse().then("reshape", new.base_sizes).followed_by(new.recipe())
    return from_storage(run(recipe, t.data), move.placement)


def _grown(data: AnyArray, old: Descriptor, new: Descriptor) -> AnyArray:
    """Makes a larger storage, whose base is the old one in flat order and then uninitialised elements."""
    flat = storage.untile(data, old).reshape(-1)
    library = np if isinstance(flat, np.ndarray) else jnp
    with jax.debug_nans(False):  # an uninitialised float is NaN
        added = library.full(new.elements - old.elements, uninitialised(data.dtype))
        base = library.concatenate([flat, added]).reshape(new.base_sizes)
        return storage.tile(base, new)
