"""The arithmetic of one step, for LSTM and GRU. Gates are in PyTorch's order."""

import abc
import functools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

from jaxnpu._src.rnn.weights import GRU_GATES, LSTM_GATES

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


_rounded.defjvp(lambda dtype, primals, tangents: (_rounded(primals[0], dtype), tangents[0]))


def linear(x: jax.Array, weights: Weights, name: str) -> jax.Array:
    """In full precision: a GPU would otherwise round float32 operands to TF32."""
    product = jnp.matmul(x, weights[f"weight_{name}"], precision="highest")
    bias = weights.get(f"bias_{name}")
    return product if bias is None else product + jnp.broadcast_to(bias, product.shape)


@dataclass(frozen=True)
class Cell(abc.ABC):
    """A step in two parts: the sums that go into the gates, and the state that follows from them.

    `dtype` is the type in which the device stores the state between steps.
    """

    dtype: np.dtype
    name: ClassVar[str]
    gates: ClassVar[int]

    def prepare(self, weights: Weights) -> Weights:
        """The parameters of one layer and direction, as the steps take them."""
        return {name: value.T for name, value in weights.items()}

    def step(self, x: jax.Array, state: State, weights: Weights) -> State:
        projection = {name: value for name, value in weights.items() if name == "weight_hr"}
        return self.advance(self.sums(x, state[0], weights), state, projection)

    @abc.abstractmethod
    def sums(self, x: jax.Array, h: jax.Array, weights: Weights) -> jax.Array: ...

    @abc.abstractmethod
    def advance(self, sums: jax.Array, state: State, projection: Weights) -> State: ...


class Lstm(Cell):
    name, gates = "lstm", LSTM_GATES

    def prepare(self, weights: Weights) -> Weights:
        """The device takes one bias: the sum, in the input's type."""
        weights = super().prepare(weights)
        if "bias_hh" in weights:
            weights["bias_ih"] = round_to(weights["bias_ih"] + weights.pop("bias_hh"), self.dtype)
        return weights

    def sums(self, x: jax.Array, h: jax.Array, weights: Weights) -> jax.Array:
        return linear(x, weights, "ih") + linear(h, weights, "hh")

    def advance(self, sums: jax.Array, state: State, projection: Weights) -> State:
        i, f, g, o = jnp.split(sums, 4, axis=-1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return round_to(linear(h, projection, "hr") if projection else h, self.dtype), round_to(c, self.dtype)


class Gru(Cell):
    name, gates = "gru", GRU_GATES

    def sums(self, x: jax.Array, h: jax.Array, weights: Weights) -> jax.Array:
        """The candidate's two products stay apart, since the reset gate scales only one."""
        rz_input, n_input = jnp.split(linear(x, weights, "ih"), [2 * h.shape[-1]], axis=-1)
        rz_state, n_state = jnp.split(linear(h, weights, "hh"), [2 * h.shape[-1]], axis=-1)
        return jnp.concatenate([rz_input + rz_state, n_input, n_state], axis=-1)

    def advance(self, sums: jax.Array, state: State, projection: Weights) -> State:
        r, z, n_input, n_state = jnp.split(sums, 4, axis=-1)
        n = jnp.tanh(n_input + sigmoid(r) * n_state)
        return (round_to(n + sigmoid(z) * (state[0] - n), self.dtype),)
