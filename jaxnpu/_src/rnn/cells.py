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
Gates = list[jax.Array]  # four, each as wide as the state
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


def product(x: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """In full precision: a GPU would otherwise round float32 operands to TF32."""
    result = jnp.matmul(x, weight, precision="highest")
    return result if bias is None else result + jnp.broadcast_to(bias, result.shape)


@dataclass(frozen=True)
class Cell(abc.ABC):
    """A step in three parts: products with the input and with h, four gates from them, and the next state.

    `dtype` is the type in which the device stores the state between steps.
    """

    dtype: np.dtype
    name: ClassVar[str]
    gates: ClassVar[int]
    adds_products: ClassVar[bool]  # whether the gates see only the sum of the two products

    def prepare(self, weights: Weights) -> Weights:
        """The parameters of one layer and direction, as the steps take them."""
        return {name: value.T for name, value in weights.items()}

    def step(self, x: jax.Array, state: State, weights: Weights) -> State:
        gates = self.activate(self.sums(of_input(x, weights), of_state(state[0], weights)))
        return self.advance(gates, state, weights.get("weight_hr"))

    @abc.abstractmethod
    def sums(self, of_input: jax.Array, of_state: jax.Array) -> Gates:
        """What goes into each gate. It is linear in both products."""

    @abc.abstractmethod
    def activate(self, sums: Gates) -> Gates: ...

    @abc.abstractmethod
    def slopes(self, gates: Gates) -> Gates:
        """The derivative of `activate`, from its results."""

    @abc.abstractmethod
    def advance(self, gates: Gates, state: State, projection: jax.Array | None) -> State: ...


def of_input(x: jax.Array, weights: Weights) -> jax.Array:
    return product(x, weights["weight_ih"], weights.get("bias_ih"))


def of_state(h: jax.Array, weights: Weights) -> jax.Array:
    return product(h, weights["weight_hh"], weights.get("bias_hh"))


class Lstm(Cell):
    name, gates, adds_products = "lstm", LSTM_GATES, True

    def prepare(self, weights: Weights) -> Weights:
        """The device takes one bias: the sum, in the input's type."""
        weights = super().prepare(weights)
        if "bias_hh" in weights:
            weights["bias_ih"] = round_to(weights["bias_ih"] + weights.pop("bias_hh"), self.dtype)
        return weights

    def sums(self, of_input: jax.Array, of_state: jax.Array) -> Gates:
        return jnp.split(of_input + of_state, 4, axis=-1)

    def activate(self, sums: Gates) -> Gates:
        i, f, g, o = sums
        return [sigmoid(i), sigmoid(f), jnp.tanh(g), sigmoid(o)]

    def slopes(self, gates: Gates) -> Gates:
        i, f, g, o = gates
        return [i * (1 - i), f * (1 - f), 1 - g * g, o * (1 - o)]

    def advance(self, gates: Gates, state: State, projection: jax.Array | None) -> State:
        i, f, g, o = gates
        c = f * state[1] + i * g
        h = o * jnp.tanh(c)
        h = h if projection is None else product(h, projection)
        return round_to(h, self.dtype), round_to(c, self.dtype)


class Gru(Cell):
    name, gates, adds_products = "gru", GRU_GATES, False

    def sums(self, of_input: jax.Array, of_state: jax.Array) -> Gates:
        """The candidate's two products stay apart, since the reset gate scales only one."""
        (r_x, z_x, n_x), (r_h, z_h, n_h) = (jnp.split(part, 3, axis=-1) for part in (of_input, of_state))
        return [r_x + r_h, z_x + z_h, n_x, n_h]

    def activate(self, sums: Gates) -> Gates:
        return [sigmoid(sums[0]), sigmoid(sums[1]), *sums[2:]]

    def slopes(self, gates: Gates) -> Gates:
        r, z, *rest = gates
        return [r * (1 - r), z * (1 - z), *map(jnp.ones_like, rest)]

    def advance(self, gates: Gates, state: State, projection: jax.Array | None) -> State:
        r, z, n_input, n_state = gates
        n = jnp.tanh(n_input + r * n_state)
        return (round_to(n + z * (state[0] - n), self.dtype),)
