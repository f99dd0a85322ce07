"""Which Philox words a device gives each element (random_kernel_base.h in ops-math, and ATen's CUDA code).

Every element computes a whole cipher block and picks its lane. That is four times the arithmetic of
sharing blocks, but XLA fuses it into one vectorised pass. Sharing is faster only among neighbours.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding

from jaxnpu._src.core.inputs import is_concrete
from jaxnpu._src.formats.xla import unfused
from jaxnpu._src.random.coverage import Coverage
from jaxnpu._src.random.devices import Device
from jaxnpu._src.random.draws import shard_by_shard
from jaxnpu._src.random.philox.cipher import philox
from jaxnpu._src.random.uint64 import U64, Word, divide
from jaxnpu._src.random.window import Window, element_numbers
from jaxnpu._src.views.view import View

_LARGE = 1 << 18  # elements, from which the faster programs are worth having
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # an option of XLA, which else stops at 256 bits


class State(NamedTuple):
    seed: U64
    offset: U64


class CipherBlocks(NamedTuple):
    """The cipher block of each element, and the lane that is its own."""

    block: tuple[Word, Word, Word, Word]
    lane: jax.Array

    def own(self) -> jax.Array:
        first, second = self.pair(self.lane >= 2)
        return jnp.where(self.lane & 1, second, first)

    def pair(self, later: jax.Array) -> U64:
        """Words 0 and 1, or 2 and 3."""
        return U64(
            jnp.where(later, self.block[2], self.block[0]), jnp.where(later, self.block[3], self.block[1])
        )


def cipher(state: State, counter: U64, thread: U64, lane: jax.Array) -> CipherBlocks:
    """`counter` counts cipher calls from the generator's offset."""
    return CipherBlocks(philox(state.seed, state.offset.quarter().plus(counter), thread), lane)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["start", "starts", "counters", "thread_counts"],
    meta_fields=["steps", "lanes", "threads"],
)
@dataclass(frozen=True)
class GridMapping:
    """The usual mapping from elements to words: a grid of threads strides over each block of the plan.

    Attributes:
      start, steps: the number of the window's first element, and the distances from it to the others.
      starts, counters, thread_counts: for each block that the window touches, the number of its first
        element, its first counter, and its threads.
      lanes: how many elements one cipher call serves.
      threads: the thread count, if all those blocks have the same.
    """

    start: U64
    starts: U64
    counters: U64
    thread_counts: np.ndarray | jax.Array
    steps: View
    lanes: int
    threads: int | None

    @staticmethod
    def of(window: Window, coverage: Coverage, device: Device, lanes: int) -> "GridMapping":
        first, last = window.view.offset, window.view.offset + window.view.span
        blocks = zip(coverage.starts, coverage.plan, coverage.plan.launch(device, lanes=lanes), strict=True)
        touched = sorted(
            (start, launch.counter_offset // 4, launch.threads)
            for start, block, launch in blocks
            if block.numel and start < last and first < start + block.numel
        )
        starts, counters, threads = map(list, zip(*touched or [(0, 0, 1)], strict=True))
        shared = threads[0] if len(set(threads)) == 1 else None
        counts = np.array(threads, np.uint32)
        return GridMapping(
            window.start, U64.of(starts), U64.of(counters), counts, window.steps, lanes, shared
        )

    def words(self, state: State) -> CipherBlocks:
        """Place j of a block goes to thread j mod T, which fills its lanes before its next counter."""
        number = element_numbers(self.start, self.steps)
        block = self._block_of(number)

        def entry(table: Any) -> Any:
            return jax.tree.map(lambda column: jnp.asarray(column)[block], table)

        turn, thread = divide(number.lo - entry(self.starts.lo), self.threads or entry(self.thread_counts))
        call, lane = divide(turn, self.lanes)
        return cipher(state, entry(self.counters).plus(U64.widened(call)), U64.widened(thread), lane)

    def _block_of(self, number: U64) -> Any:
        """A binary search for the last block that starts at or before each number."""
        count = len(self.thread_counts)
        block: Any = 0
        for bit in reversed(range((count - 1).bit_length())):
            probe = jnp.minimum(block + (1 << bit), count - 1)
            block = jnp.where(number.below(U64(self.starts.hi[probe], self.starts.lo[probe])), block, probe)
        return block


@functools.partial(jax.tree_util.register_dataclass, data_fields=["start"], meta_fields=["steps"])
@dataclass(frozen=True)
class BernoulliMapping:
    """Bernoulli's own mapping: each thread serves four neighbours with one call."""

    start: U64
    steps: View

    @staticmethod
    def of(view: View) -> "BernoulliMapping":
        return BernoulliMapping(U64.of(view.offset), view._replace(offset=0))

    def words(self, state: State) -> CipherBlocks:
        number = element_numbers(self.start, self.steps)
        return cipher(state, U64.of(0), number.quarter(), number.lo & 3)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["start"], meta_fields=["steps", "in_fours"])
@dataclass(frozen=True)
class FlatMapping:
    """The 910B's: the counter numbers each four neighbours, and the undivided offset is the subsequence.

    `in_fours` says that the last axis consists of whole cipher blocks.
    """

    start: U64
    steps: View
    in_fours: bool

    @staticmethod
    def of(view: View) -> "FlatMapping":
        whole = not any(n % 4 for n in (view.offset, *view.strides[:-1], *view.shape[-1:]))
        return FlatMapping(U64.of(view.offset), view._replace(offset=0), whole and view.strides[-1:] == (1,))

    def shared_words(self, state: State) -> CipherBlocks:
        """With the last axis split into blocks and lanes, so that each block is computed once."""
        (*shape, length), strides = self.steps.shape, self.steps.strides[:-1]
        number = element_numbers(self.start, View((*shape, length // 4, 1), (*strides, 4, 1)))
        lane = lax.broadcasted_iota(np.uint32, (*shape, length // 4, 4), len(shape) + 1)
        return CipherBlocks(philox(state.seed, number.quarter(), state.offset), lane)

    def words(self, state: State) -> CipherBlocks:
        number = element_numbers(self.start, self.steps)
        return CipherBlocks(philox(state.seed, number.quarter(), state.offset), number.lo & 3)


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=[], meta_fields=["steps", "threads", "width"]
)
@dataclass(frozen=True)
class DropoutMapping:
    """Dropout's own mapping: each thread serves `width` neighbours at a time."""

    steps: View
    threads: int
    width: int

    def words(self, state: State) -> CipherBlocks:
        vector, place = divide(element_numbers(U64.of(0), self.steps).lo, self.width)
        turn, thread = divide(vector, self.threads)
        if self.width == 1:
            call, lane = divide(turn, 4)
        else:
            call, lane = turn * max(1, self.width // 4) + (place >> 2), place & 3
        return cipher(state, U64.widened(call), U64.widened(thread), lane)


Mapping = GridMapping | BernoulliMapping | FlatMapping | DropoutMapping
Transform = Callable[..., jax.Array]  # from `CipherBlocks` and parameters to values


def sample(
    transform: Transform,
    sharding: NamedSharding | None,
    state: State,
    mapping: Mapping,
    *parameters: jax.Array | np.float32,
) -> jax.Array:
    """A large eager draw asks for wide vectors. Only an outermost `jit` takes options for the compiler."""
    is_eager = mapping.steps.size >= _LARGE and is_concrete((state, parameters, lax.iota(np.int32, 1)))
    program = _with_wide_vectors if is_eager and jax.default_backend() == "cpu" else _inside_any_program
    return program(transform, sharding, state, mapping, *parameters)


@jax.named_scope("npu.random.philox")
def _sample(
    transform: Transform,
    sharding: NamedSharding | None,
    state: State,
    mapping: Mapping,
    *parameters: jax.Array,
) -> jax.Array:
    def draw(state: State, mapping: Mapping, *parameters: jax.Array) -> jax.Array:
        return transform(mapping.words(state), *parameters)

    is_large_and_whole = mapping.steps.size >= _LARGE and not sharding
    if isinstance(mapping, FlatMapping) and mapping.in_fours and is_large_and_whole:
        # Fused with the reshape, the lanes would no longer be a loop of their own.
        shared = unfused(lambda state: transform(mapping.shared_words(state), *parameters), state)
        return shared.reshape(mapping.steps.shape)
    return shard_by_shard(draw, sharding, state, mapping, *parameters)


_inside_any_program = jax.jit(_sample, static_argnums=(0, 1))
_with_wide_vectors = jax.jit(_sample, static_argnums=(0, 1), compiler_options=WIDE_VECTORS)
