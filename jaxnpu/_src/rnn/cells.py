"""The arithmetic of one step, for LSTM and GRU. Gates are in PyTorch's order."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

State = tuple[jax.Array, ...]  # h first
Weights = dict[str, jax.Array]


def round_to(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """float32 values rounded to a 16-bit type. Gradients pass through unrounded."""
    if dtype.itemsize > 2:
        return x
    return _rounded(x, dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _rounded(x: jax.Array, dtype: np.dtype) -> jax.Array:
    # XLA may skip a conversion to bfloat16 and back. reduce_precision would flush float16's subnormals.
    return jax.lax.reduce_precision(x, 8, 7) if dtype == jnp.bfloat16 else x.astype(dtype).astype(x.dtype)


_rounded.defjvp(lambda dtype, primals, tangents: (_rounded(*primals, dtype), *tangents))


def sigmoid(x: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(x)


@dataclass(frozen=True)
class Cell:
    """A step in two parts. `combine` is linear, and its result is all that a backward pass needs of the products.

    `dtype` is the type in which the device stores the state between steps.
    """

    dtype: np.dtype
    name: ClassVar[str]
    gates: ClassVar[int]

    def biases(self, weights: Weights) -> tuple[jax.Array | None, Weights]:
        """The bias of the input product, and the weights that `advance` needs."""
        raise NotImplementedError

    def combine(self, from_input: jax.Array, from_state: jax.Array) -> jax.Array:
        raise NotImplementedError

    def advance(self, sums: jax.Array, state: State, weights: Weights) -> State:
        raise NotImplementedError


class Lstm(Cell):
    name, gates = "lstm", 4

    def biases(self, weights: Weights) -> tuple[jax.Array | None, Weights]:
        bias = round_to(weights["bias_ih"] + weights["bias_hh"], self.dtype) if "bias_ih" in weights else None
        return bias, {name: weights[name] for name in weights.keys() & {"weight_hr"}}

    def combine(self, from_input: jax.Array, from_state: jax.Array) -> jax.Array:
        return from_input + from_state

    def advance(self, sums: jax.Array, state: State, weights: Weights) -> State:
        i, f, g, o = jnp.split(sums, 4, axis=-1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        if "weight_hr" in weights:
            h = matmul(h, weights["weight_hr"].T)
        return round_to(h, self.dtype), round_to(c, self.dtype)


class Gru(Cell):
    name, gates = "gru", 3

    def biases(self, weights: Weights) -> tuple[jax.Array | None, Weights]:
        return weights.get("bias_ih"), {name: weights[name] for name in weights.keys() & {"bias_hh"}}

    def combine(self, from_input: jax.Array, from_state: jax.Array) -> jax.Array:
        """The candidate's two products stay apart, since the reset gate scales only one."""
        both = 2 * from_input.shape[-1] // 3
        shared = from_input[..., :both] + from_state[..., :both]
        return jnp.concatenate([shared, from_input[..., both:], from_state[..., both:]], axis=-1)

    def advance(self, sums: jax.Array, state: State, weights: Weights) -> State:
        r, z, n_input, n_state = jnp.split(sums, 4, axis=-1)
        if "bias_hh" in weights:
            r, z, n_state = map(jnp.add, (r, z, n_state), jnp.split(weights["bias_hh"], 3))
        n = jnp.tanh(n_input + sigmoid(r) * n_state)
        return (round_to(n + sigmoid(z) * (state[0] - n), self.dtype),)


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """In full precision: GPUs would otherwise round float32 operands to TF32."""
    return jnp.matmul(a, b, precision="highest")
