"""What the draws of both ciphers share: checks of their parameters, and the sharding of their result."""

from collections.abc import Callable
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxnpu._src.base.arrays import ArrayLike, to_numpy
from jaxnpu._src.base.dtypes import DTypeLike
from jaxnpu._src.core.inputs import as_array, is_concrete, is_python_value
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.placement.allocation import place_new

Sharding = NamedSharding | PartitionSpec | None
_T = TypeVar("_T")


def check_rule(is_met: Callable[..., np.ndarray], rule: str, *values: ArrayLike) -> None:
    """Refuses parameters that break a rule. Traced ones cannot be checked."""
    if not is_concrete(values):
        return
    arrays = [to_numpy(value) for value in values]
    if not np.all(is_met(*(array.astype(np.float64) for array in arrays))):
        raise ValueError(f"{rule}, got {' and '.join(map(str, arrays))}")


def check_probability(p: ArrayLike) -> None:
    check_rule(lambda p: (p >= 0) & (p <= 1), "p must lie in [0, 1]", p)


def check_ordered(minval: ArrayLike, maxval: ArrayLike) -> None:
    def are_finite(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.isfinite(low) & np.isfinite(high)

    check_rule(are_finite, "minval and maxval must be finite", minval, maxval)
    check_rule(np.less_equal, "minval must not exceed maxval", minval, maxval)


def as_parameter(value: ArrayLike, name: str, dtype: DTypeLike | None = None) -> jax.Array:
    """Python numbers and lists become arrays of `dtype`. An array keeps its own type."""
    return as_array(value, name, dtype if is_python_value(value) else None)


def named_sharding(sharding: Sharding) -> NamedSharding | None:
    """Checks a caller's `out_sharding=`. A bare `PartitionSpec` refers to the current mesh."""
    if isinstance(sharding, PartitionSpec):
        mesh = jax.sharding.get_abstract_mesh()
        if mesh.empty:
            raise ValueError(
                "out_sharding is a PartitionSpec, which needs jax.set_mesh; or pass a NamedSharding"
            )
        return NamedSharding(mesh, sharding)
    if not isinstance(sharding, NamedSharding | None):
        raise TypeError(f"out_sharding must be a NamedSharding or a PartitionSpec, got {sharding!r}")
    return sharding


def on_mesh(state: _T, sharding: NamedSharding | None) -> _T:
    """Copies a key or a generator's state to every device of the mesh, which tells jit where to run."""
    if sharding is None or not isinstance(sharding.mesh, jax.sharding.Mesh):
        return state
    return jax.device_put(state, NamedSharding(sharding.mesh, PartitionSpec()))


def shard_by_shard(
    draw: Callable[..., jax.Array], sharding: NamedSharding | None, *inputs: object
) -> jax.Array:
    """Calls `draw(*inputs)` inside jit, and asks for a result with this sharding.

    XLA then numbers, and draws, each shard on the device where it lies.
    """
    if sharding is None:
        return draw(*inputs)
    if not sharding.mesh.explicit_axes:
        return jax.lax.with_sharding_constraint(draw(*inputs), sharding)
    # On explicit axes every operation must state its sharding. `auto_axes` leaves that to XLA again.
    with jax.sharding.use_abstract_mesh(sharding.mesh.abstract_mesh):
        return jax.sharding.auto_axes(draw, out_sharding=sharding)(*inputs)


def as_result(values: jax.Array, format: FormatLike | None) -> NpuTensor:
    return from_values(values, place_new(values.shape, format, values.dtype))
