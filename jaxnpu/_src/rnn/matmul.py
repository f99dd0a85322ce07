"""The matrix product of the recurrent layers.

From JAX 0.12, XLA on a CPU multiplies a single row by a matrix without vectors, one column after another.
That takes 5 to 30 times as long as a product of two rows, so a single row gets a row of zeros for company.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

_ONE_ROW_IS_SLOW = jax.__version_info__ >= (0, 12)
_FEWEST_WEIGHTS_TO_PAD = 1 << 14  # a smaller matrix stays in the nearest cache, and loses little


def matmul(x: jax.Array, weight: jax.Array) -> jax.Array:
    """Multiplies [..., I] by [I, O] in full precision. A GPU would otherwise round float32 to TF32."""
    is_slow = _ONE_ROW_IS_SLOW and x.size == x.shape[-1] and weight.size >= _FEWEST_WEIGHTS_TO_PAD
    if is_slow and jax.default_backend() == "cpu":
        return _of_one_row(x, weight)
    return _plain(x, weight)


def _plain(x: jax.Array, weight: jax.Array) -> jax.Array:
    return jnp.matmul(x, weight, precision="highest")


@custom_vmap
def _padded(x: jax.Array, weight: jax.Array) -> jax.Array:
    two_rows = jnp.pad(x.reshape(1, -1), ((0, 1), (0, 0)))
    return _plain(two_rows, weight)[0].reshape(*x.shape[:-1], -1)


@_padded.def_vmap
def _mapped(size: int, is_mapped: Sequence[bool], x: jax.Array, weight: jax.Array) -> tuple[jax.Array, bool]:
    """Under `vmap` there are many rows, and padding each would double the work."""
    axes = [0 if flag else None for flag in is_mapped]
    return jax.vmap(_plain, axes, axis_size=size)(x, weight), True


@jax.custom_jvp
def _of_one_row(x: jax.Array, weight: jax.Array) -> jax.Array:
    """Gives `_padded` a derivative, since a function with its own rule for `vmap` has no reverse mode."""
    return _padded(x, weight)


@_of_one_row.defjvp
def _derivative(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    x, weight = primals
    x_tangent, weight_tangent = tangents
    return _of_one_row(x, weight), _plain(x_tangent, weight) + _plain(x, weight_tangent)
