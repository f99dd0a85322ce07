"""The `PackedSequence` pytree."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, overload

import jax
import numpy as np
from typing_extensions import TypeVar

from jaxnpu._src.base.arrays import AnyArray, ArrayLike, PackedBase, to_numpy
from jaxnpu._src.base.shapes import as_int
from jaxnpu._src.core.checkpoints import register_for_checkpoints
from jaxnpu._src.core.inputs import as_array, as_array_or_ids, is_concrete
from jaxnpu._src.core.interface import from_values, refilled
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.rnn.lengths import as_counts, check_batch_sizes
from jaxnpu._src.rnn.rows import PackedLayout, PackedShape, check_layout, lengths_of, mask_of, relaid

_Data = TypeVar("_Data", bound=NpuTensor | jax.Array, default=NpuTensor | jax.Array, covariant=True)


class Ordering(NamedTuple):
    """The leaves of a `PackedSequence` besides its data. Together they say which token is in which row."""

    batch_sizes: jax.Array  # [T]
    sorted_indices: jax.Array  # [B]: the *order*, which has the caller's index of each rank
    unsorted_indices: jax.Array  # [B]: the *ranks*, one for each of the caller's sequences


@dataclasses.dataclass(frozen=True, eq=False, init=False)
class PackedSequence(PackedBase, Generic[_Data]):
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
        order = _as_order(sorted_indices, sizes)
        if unsorted_indices is not None:
            _check_inverse(as_counts(unsorted_indices, "unsorted_indices"), order)
        fields = {
            "data": _as_data(data),
            "batch_sizes": as_leaf(sizes),
            "sorted_indices": as_leaf(order),
            "unsorted_indices": as_leaf(order.argsort()),
            "layout": layout,
            "capacity": None if capacity is None else as_int(capacity, "capacity", at_least=0),
        }
        vars(self).update(fields)  # the class is frozen
        packed_shape(self)  # raises unless the fields fit each other

    @property
    def lengths(self) -> jax.Array:
        """The length of each sequence, in the caller's order. After bad traced lengths, all are -1."""
        return lengths_of(self.batch_sizes, self.unsorted_indices, packed_shape(self))

    @overload
    def replace(self, *, data: NpuTensor) -> "PackedSequence[NpuTensor]": ...  # type: ignore[overload-overlap]
    @overload
    def replace(self, *, data: ArrayLike) -> "PackedSequence[jax.Array]": ...
    def replace(self, *, data: ArrayLike) -> "PackedSequence[Any]":
        """The same sequences with other data in each row, such as the embeddings of their ids.

        Args:
          data: an array or a tensor with as many rows.

        Returns:
          The new batch.

        Raises:
          ValueError: if `data` has another number of rows.

        >>> ids = npu.rnn.pack_sequence([[0, 2], [1]])
        >>> ids.replace(data=jnp.eye(3)[ids.data]).data.shape
        (3, 3)
        """
        data = _as_data(data)
        if data.shape[:1] != self.data.shape[:1]:
            raise ValueError(f"data must keep the batch's {self.data.shape[0]} rows, got shape {data.shape}")
        return with_data(self, data)

    @property
    def mask(self) -> jax.Array:
        """Whether each row of `data` is a token. After bad traced lengths all are, so that NaN shows."""
        return mask_of(self.batch_sizes, packed_shape(self))

    def to_layout(self, layout: PackedLayout) -> "PackedSequence[_Data]":
        """The same batch in either layout. Rows that are no token become zero.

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
        data = in_kind_of(self.data, relaid(as_array(self.data), self.batch_sizes, old, new))
        return assemble(data, _ordering_of(self), layout=layout, capacity=old.capacity)


def as_packed(packed: Any) -> PackedSequence[Any]:
    """Takes a packed sequence of this package or of PyTorch, and returns one of this package."""
    if not hasattr(packed, "batch_sizes"):
        raise TypeError(f"packed must be a PackedSequence, got {type(packed).__name__}")
    return packed if isinstance(packed, PackedSequence) else PackedSequence(*packed)


def packed_shape(packed: PackedSequence) -> PackedShape:
    """Returns what is known of a batch at trace time, and raises if its fields do not fit each other."""
    sizes = as_counts(packed.batch_sizes, "batch_sizes")
    if not packed.data.shape:
        raise ValueError("data must have a row for each token, got a scalar")
    steps = len(sizes)
    batch = len(packed.sorted_indices)
    count = packed.data.shape[0]
    if packed.layout == "npu" and count != steps * batch:
        raise ValueError(
            f"data in the NPU layout has T*B = {steps}*{batch} = {steps * batch} rows, got {count}; "
            "a batch that PyTorch packed on the CPU is 'compact', and to_layout('npu') converts it"
        )
    capacity = min(packed.capacity or count, count)
    if isinstance(sizes, np.ndarray):
        check_batch_sizes(sizes, batch, capacity)
        may_have_spare_rows = packed.layout == "npu" or packed.capacity is not None
        if not may_have_spare_rows and 0 < sizes.sum() < count:
            raise ValueError(
                f"data has {count} rows for {sizes.sum()} tokens: pass layout='npu' if it was packed on an "
                "NPU, or a capacity if the last rows are spare"
            )
    return PackedShape(packed.layout, steps, batch, capacity, count)


def _as_data(data: ArrayLike) -> NpuTensor | jax.Array:
    return data if isinstance(data, NpuTensor) else as_array_or_ids(data, "data")


def _as_order(sorted_indices: ArrayLike | None, sizes: AnyArray) -> AnyArray:
    """Checks a user's `sorted_indices`. Without them, the sequences are taken to be sorted already."""
    if sorted_indices is None:
        if not isinstance(sizes, np.ndarray):
            raise ValueError("batch_sizes is traced, so sorted_indices is needed to tell the batch size")
        return np.arange(max(sizes[0], 1))
    order = as_counts(sorted_indices, "sorted_indices")
    if isinstance(order, np.ndarray) and not np.array_equal(np.sort(order), np.arange(order.size)):
        raise ValueError(f"sorted_indices must be a permutation, got {order}")
    return order


def _check_inverse(ranks: AnyArray, order: AnyArray) -> None:
    fits = ranks.shape == order.shape
    if fits and is_concrete((ranks, order)):
        fits = np.array_equal(ranks, order.argsort())
    if not fits:
        raise ValueError(f"unsorted_indices must undo sorted_indices, which is {order}; got {ranks}")


def as_leaf(counts: ArrayLike) -> jax.Array:
    """Converts counts to int32. Known ones stay known inside jit, where they can then still be checked."""
    with jax.ensure_compile_time_eval():
        return as_array(counts, "counts", np.int32)


def in_kind_of(x: object, values: jax.Array) -> NpuTensor | jax.Array:
    """Returns the output `values` as a tensor if the input `x` is one, and otherwise as they are."""
    return from_values(values) if isinstance(x, NpuTensor) else values


def assemble(
    data: NpuTensor | jax.Array, ordering: Sequence[jax.Array], *, layout: PackedLayout, capacity: int | None
) -> PackedSequence[Any]:
    """Makes a batch from its data and the fields of an `Ordering`.

    Nothing is checked, since JAX's transformations put any kind of object in the place of a leaf.
    """
    batch_sizes, sorted_indices, unsorted_indices = ordering
    packed = object.__new__(PackedSequence)
    vars(packed).update(
        data=data,
        batch_sizes=batch_sizes,
        sorted_indices=sorted_indices,
        unsorted_indices=unsorted_indices,
        layout=layout,
        capacity=capacity,
    )
    return packed


def _ordering_of(packed: PackedSequence) -> Ordering:
    return Ordering(packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices)


def with_data(packed: PackedSequence, data: NpuTensor | jax.Array) -> PackedSequence:
    """Does what `replace` does, without its checks."""
    return assemble(data, _ordering_of(packed), layout=packed.layout, capacity=packed.capacity)


# The pytree.

_LEAVES = ("data", *Ordering._fields)
_Static = tuple[PackedLayout, int | None]  # the layout and the capacity; exported programs hold it as JSON


def _flatten(packed: PackedSequence) -> tuple[list[tuple[Any, Any]], _Static]:
    leaves = [(jax.tree_util.GetAttrKey(name), getattr(packed, name)) for name in _LEAVES]
    return leaves, (packed.layout, packed.capacity)


def _unflatten(static: _Static, leaves: Any) -> PackedSequence:
    layout, capacity = static
    data, *ordering = leaves
    return assemble(data, ordering, layout=layout, capacity=capacity)


jax.tree_util.register_pytree_with_keys(PackedSequence, _flatten, _unflatten)


# Checkpoints.


def _to_state(packed: PackedSequence) -> dict[str, Any]:
    return {name: to_numpy(getattr(packed, name)) for name in _LEAVES} | {"layout": packed.layout}


def _from_state(target: PackedSequence, state: dict[str, Any]) -> PackedSequence:
    """Restores a batch that Flax saved. Its data is held as that of `target` is."""
    if state["layout"] != target.layout or state["data"].shape != target.data.shape:
        raise ValueError(
            f"the checkpoint has {state['layout']} data of shape {state['data'].shape}, "
            f"but its batch has {target.layout} data of shape {target.data.shape}"
        )
    values = as_array(state["data"], "data")
    data = refilled(target.data, values, "data") if isinstance(target.data, NpuTensor) else values
    capacity = target.capacity
    if capacity:  # it is not saved, and the saved batch may have more tokens than the target allows for
        capacity = max(capacity, int(state["batch_sizes"].sum()))
    ordering = [as_leaf(state[name]) for name in Ordering._fields]
    return assemble(data, ordering, layout=target.layout, capacity=capacity)


register_for_checkpoints(
    PackedSequence,
    static=(lambda static: json.dumps(static).encode(), lambda text: tuple(json.loads(text))),
    state=(_to_state, _from_state),
)
