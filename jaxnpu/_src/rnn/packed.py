"""The `PackedSequence` pytree, and where its two layouts put each token."""

import dataclasses
import functools
from typing import Any, Generic, Literal, get_args, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from typing_extensions import TypeVar

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.inputs import as_array
from jaxnpu._src.core.interface import from_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.lengths import as_counts, check_batch_sizes, is_sound

PackedLayout = Literal["compact", "npu"]
_Data = TypeVar("_Data", bound=NpuTensor | jax.Array, default=NpuTensor | jax.Array, covariant=True)
_LEAVES = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")


def check_layout(layout: PackedLayout) -> None:
    if layout not in get_args(PackedLayout):
        raise ValueError(f"layout must be 'compact' or 'npu', got {layout!r}")


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class PackedSequence(Generic[_Data]):
    """A batch of sequences, step by step, with the longest first. `pack_padded_sequence` makes one.

    Attributes:
      data: the tokens, as an array or a tensor.
      batch_sizes: how many sequences reach each step; -1 throughout if traced lengths were bad.
      sorted_indices, unsorted_indices: from packed order to the caller's, and back.
      layout: "compact" has a row for each token, as PyTorch on CPU and CUDA. "npu" has T B rows,
        with the padding still in them.
      capacity: a bound on the number of tokens.

    The first four arguments are those of PyTorch's class, so `PackedSequence(*packed)` converts one.

    >>> x = np.zeros((6, 3, 2), np.float32)
    >>> [npu.rnn.pack_padded_sequence(x, [6, 5, 3], layout=name).data.shape for name in ("compact", "npu")]
    [(14, 2), (18, 2)]
    """

    data: _Data
    batch_sizes: jax.Array
    sorted_indices: jax.Array
    unsorted_indices: jax.Array
    layout: PackedLayout
    capacity: int | None

    @overload
    def __init__(
        self: "PackedSequence[NpuTensor]",
        data: NpuTensor,
        batch_sizes: ArrayLike,
        sorted_indices: ArrayLike | None = None,
        unsorted_indices: ArrayLike | None = None,
        layout: PackedLayout = "compact",
        capacity: int | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "PackedSequence[jax.Array]",
        data: ArrayLike,
        batch_sizes: ArrayLike,
        sorted_indices: ArrayLike | None = None,
        unsorted_indices: ArrayLike | None = None,
        layout: PackedLayout = "compact",
        capacity: int | None = None,
    ) -> None: ...
    def __init__(
        self,
        data: ArrayLike,
        batch_sizes: ArrayLike,
        sorted_indices: ArrayLike | None = None,
        unsorted_indices: ArrayLike | None = None,
        layout: PackedLayout = "compact",
        capacity: int | None = None,
    ) -> None:
        check_layout(layout)
        sizes = as_counts(batch_sizes, "batch_sizes")
        if sorted_indices is not None:
            order = as_counts(sorted_indices, "sorted_indices")
            if isinstance(order, np.ndarray) and not np.array_equal(np.sort(order), np.arange(order.size)):
                raise ValueError(f"sorted_indices must be a permutation, got {order}")
        elif isinstance(sizes, np.ndarray):
            order = np.arange(max(sizes[0], 1))
        else:
            raise ValueError("batch_sizes is traced, so sorted_indices is needed to tell the batch size")
        fields = {
            "data": data if isinstance(data, NpuTensor) else as_array(data, "data"),
            "batch_sizes": _as_leaf(sizes),
            "sorted_indices": _as_leaf(order),
            "unsorted_indices": _as_leaf(order.argsort()),
            "layout": layout,
            "capacity": None if capacity is None else as_int(capacity, "capacity", at_least=1),
        }
        vars(self).update(fields)
        packed_shape(self)

    @property
    def mask(self) -> jax.Array:
        """Whether each row of `data` is a token. After bad traced lengths all are, so that NaN shows."""
        rows = packed_shape(self)
        return rows.tokens(self.batch_sizes)[2] | ~rows.is_sound(self.batch_sizes)

    def to_layout(self, layout: PackedLayout) -> "PackedSequence[_Data]":
        """The same batch in either layout. PackedShape that are no token become zero.

        Args:
          layout: "compact", or "npu", which keeps all T B rows.

        Returns:
          The batch in that layout.

        Raises:
          ValueError: if the layout is unknown.

        >>> packed = npu.rnn.pack_sequence([np.float32([1, 2]), np.float32([3])])
        >>> packed.to_layout("npu").data.tolist()
        [1.0, 3.0, 2.0, 0.0]
        """
        check_layout(layout)
        if layout == self.layout:
            return self
        old = packed_shape(self)
        new = PackedShape.of(layout, old.steps, old.batch, old.capacity)
        data = in_kind_of(self.data, _relaid(as_array(self.data), self.batch_sizes, old, new))
        return assemble(
            data, self.batch_sizes, self.sorted_indices, self.unsorted_indices, layout, old.capacity
        )


def as_packed(packed: Any) -> PackedSequence[Any]:
    """A packed sequence of this package or of PyTorch, as one of this package."""
    if not hasattr(packed, "batch_sizes"):
        raise TypeError(f"packed must be a PackedSequence, got {type(packed).__name__}")
    return packed if isinstance(packed, PackedSequence) else PackedSequence(*packed)


def _as_leaf(counts: ArrayLike) -> jax.Array:
    """Known counts stay known inside jit, where they can still be checked."""
    with jax.ensure_compile_time_eval():
        return as_array(counts, "counts", np.int32)


def assemble(*fields: object) -> PackedSequence[Any]:
    """A packed sequence from all its fields in order, unchecked."""
    packed = object.__new__(PackedSequence)
    vars(packed).update(zip((*_LEAVES, "layout", "capacity"), fields, strict=True))
    return packed


def with_data(packed: PackedSequence, data: NpuTensor | jax.Array) -> PackedSequence:
    return assemble(data, *(getattr(packed, name) for name in _LEAVES[1:]), packed.layout, packed.capacity)


jax.tree_util.register_pytree_with_keys(
    PackedSequence,
    lambda p: (
        [(jax.tree_util.GetAttrKey(name), getattr(p, name)) for name in _LEAVES],
        (p.layout, p.capacity),
    ),
    lambda static, leaves: assemble(*leaves, *static),
)


def replicated(arrays: Any) -> Any:
    """Inside jit: packing mixes all sequences, so what an explicit mesh shards goes to every device."""

    def whole(x: jax.Array) -> jax.Array:
        sharding = jax.typeof(x).sharding
        return jax.sharding.reshard(x, sharding.update(spec=PartitionSpec())) if any(sharding.spec) else x

    return jax.tree.map(whole, arrays)


def in_kind_of(x: object, values: jax.Array) -> NpuTensor | jax.Array:
    """Outputs are tensors when the input was one."""
    return from_values(values) if isinstance(x, NpuTensor) else values


@dataclasses.dataclass(frozen=True)
class PackedShape:
    """What is known of a packed batch at trace time, and where it puts each token.

    A token is named by its step and by its sequence's rank, counted from the longest. The batch has `steps`
    steps and `batch` sequences, at most `capacity` tokens, and `count` rows of data.
    """

    layout: PackedLayout
    steps: int
    batch: int
    capacity: int
    count: int

    @staticmethod
    def of(layout: PackedLayout, steps: int, batch: int, capacity: int) -> "PackedShape":
        return PackedShape(layout, steps, batch, capacity, steps * batch if layout == "npu" else capacity)

    def is_sound(self, sizes: jax.Array) -> jax.Array:
        return is_sound(sizes, self.batch, self.capacity)

    def row(self, sizes: jax.Array, step: jax.Array, rank: jax.Array) -> jax.Array:
        return rank + (step * self.batch if self.layout == "npu" else (jnp.cumsum(sizes) - sizes)[step])

    def tokens(self, sizes: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The step and rank of each row, and whether it holds a token."""
        sizes, row = jnp.maximum(sizes, 0), jnp.arange(self.count, dtype=np.int32)
        if self.layout == "npu":
            step = row // self.batch
        else:
            step = jnp.minimum(segment_of(jnp.cumsum(sizes), self.count), self.steps - 1)
        rank = row - self.row(sizes, step, jnp.int32(0))
        return step, rank, rank < sizes[step]


def segment_of(ends: jax.Array, count: int) -> jax.Array:
    """For each of `count` places on a line, how many segments end at or before it."""
    return jnp.cumsum(jnp.zeros(count, np.int32).at[ends].add(1, mode="drop"), dtype=np.int32)


def take_rows(data: jax.Array, rows: jax.Array, real: jax.Array, fill: jax.Array | int = 0) -> jax.Array:
    """`data[rows]` where `real`, and `fill` elsewhere. No other row reaches the result or a gradient."""
    taken = data.at[rows].get(mode="clip", wrap_negative_indices=False)
    return jnp.where(real.reshape(real.shape + (1,) * (data.ndim - 1)), taken, jnp.asarray(fill, data.dtype))


def packed_shape(packed: PackedSequence) -> PackedShape:
    sizes, shape = as_counts(packed.batch_sizes, "batch_sizes"), packed.data.shape
    if not shape:
        raise ValueError("data must have a row for each token, got a scalar")
    steps, batch, count = len(sizes), len(packed.sorted_indices), shape[0]
    if packed.layout == "npu" and count != steps * batch:
        raise ValueError(
            f"data in the NPU layout has T*B = {steps}*{batch} = {steps * batch} rows, got {count}; "
            "a batch that PyTorch packed on the CPU is 'compact', and to_layout('npu') converts it"
        )
    capacity = min(packed.capacity or count, count)
    if isinstance(sizes, np.ndarray):
        check_batch_sizes(sizes, batch, capacity)
        if packed.layout == "compact" and packed.capacity is None and 0 < sizes.sum() < count:
            raise ValueError(
                f"data has {count} rows for {sizes.sum()} tokens: pass layout='npu' if it was packed on an "
                "NPU, or a capacity if the last rows are spare"
            )
    return PackedShape(packed.layout, steps, batch, capacity, count)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _relaid(data: jax.Array, sizes: jax.Array, old: PackedShape, new: PackedShape) -> jax.Array:
    step, rank, real = new.tokens(sizes)
    return take_rows(data, old.row(sizes, step, rank), real)
