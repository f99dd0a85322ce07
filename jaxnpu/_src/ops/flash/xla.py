"""Runs the tiles in JAX. The loops' lengths are data, so their derivative is the tiles' own backward pass."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import AnyArray, plain_array
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.core.meshes import varying_alike
from jaxnpu._src.ops.flash import draws
from jaxnpu._src.ops.flash.layouts import Operand, Place
from jaxnpu._src.ops.flash.problem import Attended, Inputs, Rules, Sequences, Span
from jaxnpu._src.ops.flash.tiles import Carry, Cotangents, Tiles
from jaxnpu._src.random.uint64 import U64, multiply_wide

_LONGEST_SPAN = 128  # tokens. A larger tile falls out of the processor's cache

for _class in (Operand, Sequences, Rules):
    jax.tree_util.register_dataclass(_class)


@jax.jit
@jax.named_scope("npu.ops.attention")
def attend(inputs: Inputs, rules: Rules) -> Attended:
    return _attend(*varying_alike((inputs, rules)))


@jax.jit
@jax.named_scope("npu.ops.attention_grad")
def gradients(inputs: Inputs, rules: Rules, attended: Attended, cotangents: Cotangents) -> Inputs:
    inputs, rules, attended, cotangents = varying_alike((inputs, rules, attended, cotangents))
    with jax.default_matmul_precision("highest"):
        return Tiles(inputs, rules, _XlaSteps(inputs, rules)).backward(attended, cotangents)


@jax.custom_vjp
def _attend(inputs: Inputs, rules: Rules) -> Attended:
    with jax.default_matmul_precision("highest"):  # a GPU would otherwise round float32 operands to TF32
        return Tiles(inputs, rules, _XlaSteps(inputs, rules)).forward()


def _attend_and_save(inputs: Inputs, rules: Rules) -> tuple[Attended, tuple[Inputs, Rules, Attended]]:
    attended = _attend(inputs, rules)
    return attended, (inputs, rules, attended)


def _pull_back(saved: tuple[Inputs, Rules, Attended], cotangents: Attended) -> tuple[Inputs, None]:
    inputs, rules, attended = saved
    wide = gradients(inputs, rules, attended, Cotangents(cotangents.out, cotangents.total))
    return jax.tree.map(_as_cotangent, wide, inputs), None


def _as_cotangent(gradient: jax.Array, primal: Any) -> Any:
    """The float32 gradient of an input's values, as that of the input itself, which may be a tiled tensor."""
    _, pull_back = jax.vjp(lambda x: plain_array(x).astype(np.float32), primal)
    (cotangent,) = pull_back(gradient)
    return cotangent


_attend.defvjp(_attend_and_save, _pull_back)


def _span_size(sequences: Sequences, operand: Operand) -> int:
    """The tokens of a span, which follow from shapes alone, so that other lengths need no new program."""
    typical = operand.sizes.length
    if sequences.pages is not None:
        typical *= sequences.pages.shape[1]
    elif sequences.starts is not None:
        typical = ceil_div(typical, max(len(sequences.lengths), 1))
    # The spans of a typical sequence are made equal, so that the last is not mostly padding.
    typical = max(typical, 1)
    return ceil_div(typical, ceil_div(typical, _LONGEST_SPAN))


class _XlaSteps:
    """See `tiles.Steps`."""

    xp: Any = jnp

    def __init__(self, inputs: Inputs, rules: Rules) -> None:
        self._heads = inputs.query[0].sizes.heads
        self._rules = rules
        self.rows = _span_size(rules.queries, inputs.query[0])
        self.columns = _span_size(rules.keys, inputs.value)

    def loop(self, count: AnyArray, body: Callable[[AnyArray, Carry], Carry], carry: Carry) -> Carry:
        carry = varying_alike(carry, self._rules.queries.lengths)
        return jax.lax.fori_loop(np.int32(0), jnp.asarray(count, np.int32), body, carry)

    def span(self, sequence: jax.Array, start: jax.Array, size: int, end: jax.Array) -> Span:
        positions = start + jnp.arange(size, dtype=np.int32)
        return Span(sequence, positions, positions, exists=positions < end)

    def read(self, operand: Operand, place: Place) -> jax.Array:
        # XLA converts a 16-bit operand before it indexes it, and would move that out of the loop, as a copy
        # of a whole cache. The barrier ties the operand to the turn of the loop.
        operand, place = jax.lax.optimization_barrier((operand, place))
        return operand.read(place)

    def added(self, operand: Operand, place: Place, tile: jax.Array) -> Operand:
        assert place.exists is not None
        addend = operand.as_picked(place, jnp.where(place.exists[None, :, None], tile, 0))
        values = operand.values.at[operand.index(place)].add(addend, mode="drop")
        return dataclasses.replace(operand, values=values)

    def products(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.einsum("nrd,ncd->nrc", x, y)  # XLA would make a copy of `y.mT`

    def window(self, x: jax.Array, rows: Span, columns: Span) -> jax.Array:
        x, index = jax.lax.optimization_barrier((x, _window_index(x, rows, columns)))  # as in `read`
        return x[index]

    def added_to_window(self, x: jax.Array, rows: Span, columns: Span, tile: jax.Array) -> jax.Array:
        if x.shape[2] == 1:
            tile = tile.sum(axis=1, keepdims=True)
        return x.at[_window_index(x, rows, columns)].add(tile, mode="drop")

    def hide(self, scores: jax.Array, is_shown: jax.Array) -> jax.Array:
        return jnp.where(is_shown, scores, -np.inf)

    def kept(self, rows: Span, columns: Span) -> jax.Array:
        query_lengths = self._rules.queries.lengths.astype(np.uint32)
        key_lengths = self._rules.keys.lengths.astype(np.uint32)
        # A batch may have over 2^32 weights, and JAX no 64-bit integers.
        counts = multiply_wide(np.uint32(self._heads) * query_lengths, key_lengths)
        firsts = jax.lax.associative_scan(U64.plus, counts).minus(counts)
        first = U64(firsts.hi[rows.sequence], firsts.lo[rows.sequence])
        heads = jnp.arange(self._heads, dtype=np.uint32)[:, None, None]
        row_numbers = heads * query_lengths[rows.sequence] + rows.positions.astype(np.uint32)[None, :, None]
        row_firsts = first.plus(multiply_wide(row_numbers, key_lengths[rows.sequence]))
        numbers = row_firsts.plus(U64.widened(columns.positions.astype(np.uint32)[None, None, :]))
        assert self._rules.dropout
        return draws.is_kept(self._rules.dropout, numbers)


def _window_index(x: jax.Array, rows: Span, columns: Span) -> tuple[AnyArray, ...]:
    sequence = 0 if len(x) == 1 else rows.sequence
    row_positions = np.zeros(1, np.int32) if x.shape[2] == 1 else rows.positions
    heads = np.arange(x.shape[1], dtype=np.int32)
    return sequence, heads[:, None, None], row_positions[None, :, None], columns.positions[None, None, :]
