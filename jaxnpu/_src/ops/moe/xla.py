"""The JAX side of `sorting.py`."""

import jax
import jax.numpy as jnp


@jax.custom_jvp
def repeated_rows(x: jax.Array, rows: jax.Array) -> jax.Array:
    """`x[rows]`, whose gradient sums the copies of a row in float32 and rounds once, as the card does."""
    return x[rows]


@repeated_rows.defjvp
def _tangent(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    x, rows = primals
    tangent, _ = tangents
    return repeated_rows(x, rows), tangent.astype(jnp.float32)[rows].astype(x.dtype)
