"""Which Philox words a device gives each element (random_kernel_base.h in ops-math, and ATen's CUDA code).

A device goes from threads to elements: each thread calls the cipher, and hands the four words out. A mapping
goes backwards. From an element's number it works out the thread, that thread's call and the lane, so that
any element can be drawn alone. Each kind of kernel has a class here.

So every element computes a whole call and picks its lane. That is four times the arithmetic of sharing the
calls, but XLA fuses it into one vectorised pass. Sharing is faster only among neighbours.

Mappings are pytrees. A draw is compiled for their static fields, and takes the others as arguments.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import NamedSharding

from jaxnpu._src.core.inputs import is_concrete
from jaxnpu._src.formats.xla import unfused
from jaxnpu._src.random.coverage import Coverage
from jaxnpu._src.random.devices import WORDS_PER_CALL, Device
from jaxnpu._src.random.draws import shard_by_shard
from jaxnpu._src.random.philox.cipher import CipherWords, philox
from jaxnpu._src.random.uint64 import U64, divide
from jaxnpu._src.random.window import Window, element_numbers
from jaxnpu._src.views.view import View

_LARGE = 1 << 18  # elements, from which the faster programs are worth having
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # an option of XLA, which else stops at 256 bits
_STATIC = {"static": True}


class State(NamedTuple):
    """A generator's state. The seed is the cipher's key, and the offset counts the words that are used up."""

    seed: U64
    offset: U64


def thread_words(state: State, *, call: U64, thread: U64, lane: jax.Array) -> CipherWords:
    """Each thread has a subsequence of its own, in which `call` counts on from the generator's offset."""
    counter = state.offset.quarter().plus(call)
    return CipherWords(philox(state.seed, counter, subsequence=thread), lane)


class _Blocks(NamedTuple):
    """The blocks of a plan that a window touches, in the order of their numbers. Each array is [blocks].

    Attributes:
      starts: the number of the block's first element.
      first_calls: its first cipher call, counted from the generator's offset.
      threads: how many threads draw it.
    """

    starts: U64
    first_calls: U64
    threads: np.ndarray | jax.Array

    @staticmethod
    def touched_by(window: Window, coverage: Coverage, device: Device, *, lanes: int) -> "_Blocks":
        first = window.view.offset
        stop = first + window.view.span
        launches = coverage.plan.launch(device, lanes=lanes)
        touched = {}
        for start, block, launch in zip(coverage.starts, coverage.plan, launches, strict=True):
            if block.numel and start < stop and first < start + block.numel:
                touched[start] = launch
        if not touched:  # the window is empty, but its program still looks a block up
            return _Blocks(starts=U64.of([0]), first_calls=U64.of([0]), threads=np.ones(1, np.uint32))

        starts = sorted(touched)
        return _Blocks(
            starts=U64.of(starts),
            first_calls=U64.of([touched[start].counter_offset // WORDS_PER_CALL for start in starts]),
            threads=np.array([touched[start].threads for start in starts], np.uint32),
        )

    def find(self, number: U64) -> jax.Array | int:
        """A binary search for the last block that starts at or before each number.

        It is unrolled, and settles one bit of the answer in each step. With one block, it is a plain 0.
        """
        last = len(self.threads) - 1
        block: jax.Array | int = 0
        for bit in reversed(range(last.bit_length())):
            probe = jnp.minimum(block + (1 << bit), last)
            start_of_probe = U64(self.starts.hi[probe], self.starts.lo[probe])
            block = jnp.where(number.below(start_of_probe), block, probe)
        return block


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GridMapping:
    """The usual mapping: a grid of threads strides over each block of the plan.

    The elements of a block are dealt out to its threads in turns, as cards are. A thread takes one lane in
    each turn, and calls the cipher again when the lanes are used up. With two threads and four lanes:

        element   0  1  2  3  4  5  6  7  8  9
        thread    0  1  0  1  0  1  0  1  0  1
        lane      0  0  1  1  2  2  3  3  0  0
        call      0  0  0  0  0  0  0  0  1  1

    Attributes:
      start, steps: those of the window.
      blocks: the blocks that the window touches.
      lanes: how many elements one cipher call serves.
      threads: the thread count, if all those blocks have the same. Dividing by a constant is faster.
    """

    start: U64
    steps: View = field(metadata=_STATIC)
    blocks: _Blocks
    lanes: int = field(metadata=_STATIC)
    threads: int | None = field(metadata=_STATIC)

    @staticmethod
    def of(window: Window, coverage: Coverage, device: Device, *, lanes: int) -> "GridMapping":
        blocks = _Blocks.touched_by(window, coverage, device, lanes=lanes)
        thread_counts = set(blocks.threads.tolist())
        threads = thread_counts.pop() if len(thread_counts) == 1 else None
        return GridMapping(window.start, window.steps, blocks, lanes=lanes, threads=threads)

    def words(self, state: State) -> CipherWords:
        number = element_numbers(self.start, self.steps)
        block = self.blocks.find(number)

        def of_block(column: np.ndarray | jax.Array) -> jax.Array:
            return jnp.asarray(column)[block]

        # A block has under 2^31 elements, so the low words are enough for the place in it.
        place = number.lo - of_block(self.blocks.starts.lo)
        threads = of_block(self.blocks.threads) if self.threads is None else self.threads
        turn, thread = divide(place, threads)
        call_in_block, lane = divide(turn, self.lanes)
        first_call = U64(of_block(self.blocks.first_calls.hi), of_block(self.blocks.first_calls.lo))
        call = first_call.plus(U64.widened(call_in_block))
        return thread_words(state, call=call, thread=U64.widened(thread), lane=lane)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BernoulliMapping:
    """Bernoulli's own mapping: each thread serves four neighbours, with its first and only call.

    Element 9, for example, takes lane 1 of thread 2.

    Attributes:
      start, steps: those of the window.
    """

    start: U64
    steps: View = field(metadata=_STATIC)

    @staticmethod
    def of(window: Window) -> "BernoulliMapping":
        return BernoulliMapping(window.start, window.steps)

    def words(self, state: State) -> CipherWords:
        number = element_numbers(self.start, self.steps)
        return thread_words(state, call=U64.of(0), thread=number.quarter(), lane=number.lo & 3)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FlatMapping:
    """The 910B's mapping, which has no threads: each call serves the next four neighbours.

    The counter starts from 0 in every draw. Draws differ because the generator's offset is the subsequence.
    At offset 12, for example, element 9 takes lane 1 of counter 2 in subsequence 12.

    Attributes:
      start, steps: those of the window.
      in_fours: whether each row of the window, along its last axis, consists of whole calls.
    """

    start: U64
    steps: View = field(metadata=_STATIC)
    in_fours: bool = field(metadata=_STATIC)

    @staticmethod
    def of(window: Window) -> "FlatMapping":
        view = window.view
        rows_are_dense = view.strides[-1:] == (1,)
        rows_start_at_calls = all(step % WORDS_PER_CALL == 0 for step in (view.offset, *view.strides[:-1]))
        in_fours = rows_are_dense and rows_start_at_calls and view.shape[-1] % WORDS_PER_CALL == 0
        return FlatMapping(window.start, window.steps, in_fours=in_fours)

    def words(self, state: State) -> CipherWords:
        number = element_numbers(self.start, self.steps)
        of_call = philox(state.seed, counter=number.quarter(), subsequence=state.offset)
        return CipherWords(of_call, lane=number.lo & 3)

    def shared_words(self, state: State) -> CipherWords:
        """Computes each call once for its four lanes, which needs `in_fours`.

        The last axis is split: the words are [..., calls, 1], and the lanes [..., calls, 4].
        """
        *rows, length = self.steps.shape
        calls = length // WORDS_PER_CALL
        first_of_each_call = View((*rows, calls, 1), (*self.steps.strides[:-1], WORDS_PER_CALL, 1))
        number = element_numbers(self.start, first_of_each_call)
        lane = lax.broadcasted_iota(np.uint32, (*rows, calls, WORDS_PER_CALL), len(rows) + 1)
        of_call = philox(state.seed, counter=number.quarter(), subsequence=state.offset)
        return CipherWords(of_call, lane)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DropoutMapping:
    """Dropout's own mapping: the threads are dealt *vectors* of `width` neighbours, instead of elements.

    Each vector starts a new call, so one of 2 wastes two words, and one of 8 takes two calls. A width of 1
    is the exception: it uses every lane, as `GridMapping` does. With two threads and a width of 2:

        element   0  1  2  3  4  5  6  7
        thread    0  0  1  1  0  0  1  1
        lane      0  1  0  1  0  1  0  1
        call      0  0  0  0  1  1  1  1

    Attributes:
      steps: the numbers of the whole tensor, since dropout has no window.
      threads: how many threads draw it.
      width: the elements of a vector: 1, 2, 4 or 8.
    """

    steps: View = field(metadata=_STATIC)
    threads: int = field(metadata=_STATIC)
    width: int = field(metadata=_STATIC)

    def words(self, state: State) -> CipherWords:
        number = element_numbers(U64.of(0), self.steps).lo
        vector, place = divide(number, self.width)
        turn, thread = divide(vector, self.threads)
        if self.width == 1:
            call, lane = divide(turn, WORDS_PER_CALL)
        else:
            calls_per_vector = max(1, self.width // WORDS_PER_CALL)
            call = turn * calls_per_vector + (place >> 2)
            lane = place & 3
        return thread_words(state, call=U64.widened(call), thread=U64.widened(thread), lane=lane)


Mapping = GridMapping | BernoulliMapping | FlatMapping | DropoutMapping
# From `CipherWords` and parameters to values. It must be hashable, since a draw is compiled for it.
Transform = Callable[..., jax.Array]


def sample(
    transform: Transform,
    sharding: NamedSharding | None,
    state: State,
    mapping: Mapping,
    *parameters: jax.Array | np.float32,
) -> jax.Array:
    """Runs a draw as one compiled program. The values have the shape `mapping.steps.shape`."""
    # Only an outermost `jit` takes options for the compiler.
    if mapping.steps.size >= _LARGE and _is_eager(state, parameters) and jax.default_backend() == "cpu":
        return _with_wide_vectors(transform, sharding, state, mapping, *parameters)
    return _inside_any_program(transform, sharding, state, mapping, *parameters)


def _is_eager(*inputs: object) -> bool:
    """Whether no transformation of JAX is tracing this call."""
    probe = lax.iota(np.int32, 1)  # inside jit it is traced, even if all the inputs are constants
    return is_concrete((inputs, probe))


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

    is_large_and_unsharded = mapping.steps.size >= _LARGE and sharding is None
    if isinstance(mapping, FlatMapping) and mapping.in_fours and is_large_and_unsharded:
        # Fused with the reshape, the lanes would no longer be a loop of their own.
        shared = unfused(lambda state: transform(mapping.shared_words(state), *parameters), state)
        return shared.reshape(mapping.steps.shape)
    return shard_by_shard(draw, sharding, state, mapping, *parameters)


_inside_any_program = jax.jit(_sample, static_argnums=(0, 1))
_with_wide_vectors = jax.jit(_sample, static_argnums=(0, 1), compiler_options=WIDE_VECTORS)
