"""The arithmetic of one step, for LSTM and GRU. Gates are in PyTorch's order."""

import abc
import functools
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid

from jaxnpu._src.rnn.matmul import matmul
from jaxnpu._src.rnn.weights import GRU_GATES, LSTM_GATES

State = tuple[jax.Array, ...]  # (h, c) for an LSTM, and (h,) for a GRU
Gates = list[jax.Array]  # GATE_ARRAYS arrays, each [..., H]
Weights = dict[str, jax.Array]  # of one layer and direction, under names such as "weight_ih"

GATE_ARRAYS = 4  # a GRU has only three gates, but keeps the last in two parts


def round_to(x: jax.Array, dtype: np.dtype) -> jax.Array:
    """Rounds float32 values to `dtype` if that has 16 bits. They stay float32, and gradients stay exact."""
    if dtype.itemsize > 2:
        return x
    return _rounded(x, dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _rounded(x: jax.Array, dtype: np.dtype) -> jax.Array:
    if dtype == jnp.bfloat16:  # XLA may skip a conversion to bfloat16 and back
        return jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=7)
    return x.astype(dtype).astype(x.dtype)  # reduce_precision would flush float16's subnormals


@_rounded.defjvp
def _rounded_jvp(
    dtype: np.dtype, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    return _rounded(primals[0], dtype), tangents[0]


def product(x: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    """Computes `x @ weight + bias` in full precision."""
    result = matmul(x, weight)
    return result if bias is None else result + jnp.broadcast_to(bias, result.shape)


def input_product(x: jax.Array, weights: Weights) -> jax.Array:
    """Multiplies inputs [..., I] by their prepared weights, to [..., gates H]."""
    return product(x, weights["weight_ih"], weights.get("bias_ih"))


def state_product(h: jax.Array, weights: Weights) -> jax.Array:
    """Multiplies hidden states [..., H] by their prepared weights, to [..., gates H]."""
    return product(h, weights["weight_hh"], weights.get("bias_hh"))


@dataclass(frozen=True)
class Cell(abc.ABC):
    """One step of a layer, in stages that the engine can run and differentiate one by one.

    The input and h are each multiplied by their weights. `sums` combines the two products, `activate` turns
    the sums into gates, and `advance` applies the gates to the state.

    Attributes:
      dtype: the type in which the device stores the state between steps.
      name: that of the layer's public function.
      gates: how many blocks of H the weights have.
      adds_products: whether the gates see only the sum of the two products.
    """

    dtype: np.dtype
    name: ClassVar[str]
    gates: ClassVar[int]
    adds_products: ClassVar[bool]

    def widened(self, x: jax.Array) -> jax.Array:
        """Rounds `x` to the stored type, and holds it in the type that the device accumulates in."""
        accumulator = np.float64 if self.dtype == np.float64 else np.float32
        return round_to(x.astype(accumulator), self.dtype)

    def prepare(self, weights: Weights) -> Weights:
        """Turns PyTorch's parameters into those that the steps take, where a matrix is [inputs, outputs]."""
        return {name: value.T for name, value in weights.items()}

    def step(self, x: jax.Array, state: State, weights: Weights) -> State:
        """Runs all stages on inputs [..., I], and returns the next state."""
        return self.advance(self.gates_of(x, state, weights), state, weights.get("weight_hr"))

    def gates_of(self, x: jax.Array, state: State, weights: Weights) -> Gates:
        """Runs the stages before `advance`."""
        return self.activate(self.sums(input_product(x, weights), state_product(state[0], weights)))

    @abc.abstractmethod
    def sums(self, of_input: jax.Array, of_state: jax.Array) -> Gates:
        """Combines the two products into what goes into each gate. This must be linear in both."""

    @abc.abstractmethod
    def activate(self, sums: Gates) -> Gates:
        """Applies each gate's activation to its sum, element by element."""

    @abc.abstractmethod
    def slopes(self, gates: Gates) -> Gates:
        """Computes the derivative of `activate` from its results, so that the sums need not be saved."""

    @abc.abstractmethod
    def advance(self, gates: Gates, state: State, projection: jax.Array | None) -> State:
        """Computes the next state, rounded as it is stored. A `projection` [H, P] narrows h to size P."""


class Lstm(Cell):
    """Its gates are input, forget, candidate and output: i, f, g and o."""

    name = "lstm"
    gates = LSTM_GATES
    adds_products = True

    def prepare(self, weights: Weights) -> Weights:
        weights = super().prepare(weights)
        if "bias_hh" in weights:  # the device takes one bias: the sum, in the input's type
            weights["bias_ih"] = round_to(weights["bias_ih"] + weights.pop("bias_hh"), self.dtype)
        return weights

    def sums(self, of_input: jax.Array, of_state: jax.Array) -> Gates:
        return jnp.split(of_input + of_state, LSTM_GATES, axis=-1)

    def activate(self, sums: Gates) -> Gates:
        i, f, g, o = sums
        return [sigmoid(i), sigmoid(f), jnp.tanh(g), sigmoid(o)]

    def slopes(self, gates: Gates) -> Gates:
        i, f, g, o = gates
        return [i * (1 - i), f * (1 - f), 1 - g * g, o * (1 - o)]

    def memory(self, gates: Gates, state: State) -> jax.Array:
        """Computes the next c, before it is rounded."""
        i, f, g, _ = gates
        _, c = state
        return f * c + i * g

    def advance(self, gates: Gates, state: State, projection: jax.Array | None) -> State:
        *_, o = gates
        c = self.memory(gates, state)
        h = o * jnp.tanh(c)
        if projection is not None:
            h = product(h, projection)
        return round_to(h, self.dtype), round_to(c, self.dtype)


class Gru(Cell):
    """Its gates are reset, update and candidate: r, z and n.

    The reset gate scales only the state's share of the candidate. So the candidate's two products stay apart
    until `advance`, which also applies its activation.
    """

    name = "gru"
    gates = GRU_GATES
    adds_products = False

    def sums(self, of_input: jax.Array, of_state: jax.Array) -> Gates:
        r_input, z_input, n_input = jnp.split(of_input, GRU_GATES, axis=-1)
        r_state, z_state, n_state = jnp.split(of_state, GRU_GATES, axis=-1)
        return [r_input + r_state, z_input + z_state, n_input, n_state]

    def activate(self, sums: Gates) -> Gates:
        r, z, n_input, n_state = sums
        return [sigmoid(r), sigmoid(z), n_input, n_state]

    def slopes(self, gates: Gates) -> Gates:
        r, z, n_input, n_state = gates
        return [r * (1 - r), z * (1 - z), jnp.ones_like(n_input), jnp.ones_like(n_state)]

    def candidate(self, gates: Gates) -> jax.Array:
        """Computes n from its two parts."""
        r, _, n_input, n_state = gates
        return jnp.tanh(n_input + r * n_state)

    def advance(self, gates: Gates, state: State, projection: jax.Array | None) -> State:
        _, z, _, _ = gates
        (h,) = state
        n = self.candidate(gates)
        return (round_to(n + z * (h - n), self.dtype),)
