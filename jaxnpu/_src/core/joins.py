"""`stack`, `unstack` and `concatenate`."""

import collections
import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import Shape, as_axis
from jaxnpu._src.core import storage
from jaxnpu._src.core.inputs import as_array, promoted
from jaxnpu._src.core.interface import as_tensor, from_values
from jaxnpu._src.core.results import deliver, out_placement
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip, ChipLike, parse_chip
from jaxnpu._src.placement.descriptor import Placement
from jaxnpu._src.placement.operators import Result, plan_concatenate, plan_stack

_FAN_IN = 32  # XLA's compile time grows faster than the operand count of one concatenation


def stack(
    tensors: Iterable[ArrayLike],
    axis: int = 0,
    *,
    out: NpuTensor | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """Joins tensors of one shape, in any formats and views, along a new axis. Types are promoted.

    Args:
      tensors: tensors or arrays.
      axis: the place of the new axis.
      out: a tensor of the result's type, to be resized and written to in place of a new one.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      The joined tensor.

    Raises:
      ValueError: if there are no tensors, their shapes do not fit, or the chip has no operators for their
        formats.
      TypeError: if `out` has another type than the result.

    >>> npu.stack([npu.zeros((2, 3), format="NZ")] * 4, axis=-1).shape
    (2, 3, 4)
    """
    inputs = _as_tensors(tensors, "stack")
    chip = parse_chip(chip)
    for i, t in enumerate(inputs):
        if t.shape != inputs[0].shape:
            raise ValueError(
                f"stack needs equal shapes: tensors[0] has {inputs[0].shape}, tensors[{i}] {t.shape}"
            )
    values = _stacked_values(inputs, as_axis(axis, inputs[0].ndim + 1))
    return _delivered(plan_stack, values, inputs, out=out, chip=chip)


def _stacked_values(inputs: list[NpuTensor], axis: int) -> jax.Array:
    """Stacks the logical values of tensors of one shape.

    To untile each input apart would make the program grow with their number. So inputs of one placement and
    type form a group, whose storages are joined as they lie and then read together. Inputs in NZ, ND and NZ
    form the groups [0, 2] and [1], and the `order` [0, 2, 1] puts their values back in sequence.
    """
    groups: dict[tuple[Placement, np.dtype], dict[int, jax.Array]] = collections.defaultdict(dict)
    for i, t in enumerate(inputs):
        if t.size < placement_of(t).descriptor.elements:
            t = from_values(t.to_array())  # a part is read first, so that its whole storage is not copied
        groups[placement_of(t), t.dtype][i] = as_array(t.data, f"tensors[{i}]")

    placements = tuple(placement for placement, _ in groups)
    storages = [list(group.values()) for group in groups.values()]
    order = None
    if len(groups) > 1:
        as_grouped = [i for group in groups.values() for i in group]
        order = np.argsort(as_grouped).astype(np.int32)
    return _stack(storages, order, placements, axis)


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.named_scope("npu.stack")
def _stack(
    storages: list[list[jax.Array]], order: jax.Array | None, placements: tuple[Placement, ...], axis: int
) -> jax.Array:
    """Reads each group of `storages` through its placement, and stacks all values on `axis`, in `order`."""
    batches = []
    for group, placement in zip(storages, placements, strict=True):
        # One concatenation and one reshape stack the group, with no operation for each member but a scalar.
        joined = _join([jnp.atleast_1d(data) if data.ndim == 0 else data for data in group], axis=0)
        stacked = joined.reshape(len(group), *placement.descriptor.storage_sizes)
        read = functools.partial(storage.read, placement=placement)
        batches.append(jax.vmap(read)(stacked))
    values = _join(batches, axis=0)
    if order is not None:
        values = values[order]
    return jnp.moveaxis(values, 0, axis)


def _join(arrays: list[jax.Array], axis: int) -> jax.Array:
    """Concatenates arrays in their promoted type, at most `_FAN_IN` at a time."""
    dtype = promoted(*{array.dtype for array in arrays})
    arrays = [array if array.dtype == dtype else array.astype(dtype) for array in arrays]
    while len(arrays) > 1:
        starts = range(0, len(arrays), _FAN_IN)
        arrays = [jax.lax.concatenate(arrays[start : start + _FAN_IN], axis) for start in starts]
    return arrays[0]


def unstack(t: ArrayLike, axis: int = 0) -> tuple[NpuTensor, ...]:
    """The views of `t` at each position of an axis, as `torch.unbind` gives them.

    Args:
      t: a tensor, or an array of any library.
      axis: the axis to remove.

    Returns:
      One view for each position.

    Raises:
      ValueError: if `t` has no such axis.

    >>> [row.offset for row in npu.unstack(npu.zeros((3, 4)))]
    [0, 4, 8]
    """
    t = as_tensor(t)
    if t.ndim == 0:
        raise ValueError("unstack needs a tensor with at least one axis, got a scalar")
    length = t.shape[as_axis(axis, t.ndim)]
    return tuple(t.select(axis, i) for i in range(length))


def concatenate(
    tensors: Iterable[ArrayLike],
    axis: int = 0,
    *,
    out: NpuTensor | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> NpuTensor:
    """Joins tensors along an existing axis. If any is in an internal format, the first one's format is kept.

    Args:
      tensors: tensors or arrays whose shapes differ only on `axis`.
      axis: the axis to join along.
      out: a tensor of the result's type, to be resized and written to in place of a new one.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      The joined tensor.

    Raises:
      ValueError: if there are no tensors, their shapes do not fit, or the chip has no operators for their
        formats.
      TypeError: if `out` has another type than the result.

    >>> t = npu.concatenate([npu.zeros((2, 3), format="NZ"), npu.zeros((4, 3))])
    >>> t.shape, t.format.name
    ((6, 3), 'FRACTAL_NZ')
    """
    inputs = _as_tensors(tensors, "concatenate")
    chip = parse_chip(chip)
    # As in PyTorch, a tensor of shape (0,) fits anywhere. It is left out, but its type still counts.
    parts = [t for t in inputs if t.shape != (0,)] or inputs
    first_shape = parts[0].shape
    if not first_shape:
        raise ValueError("concatenate needs tensors with at least one axis; stack joins scalars")
    axis = as_axis(axis, len(first_shape))
    for t in parts:
        if t.ndim != len(first_shape) or _without(t.shape, axis) != _without(first_shape, axis):
            raise ValueError(
                f"concatenate needs shapes that differ only on axis {axis}, got {first_shape} and {t.shape}"
            )

    with jax.named_scope("npu.concatenate"):
        values = _join([t.to_array() for t in parts], axis)
        values = values.astype(promoted(*{t.dtype for t in inputs}))
    return _delivered(plan_concatenate, values, inputs, out=out, chip=chip)


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _as_tensors(tensors: Iterable[ArrayLike], operation: str) -> list[NpuTensor]:
    """Checks and converts the inputs of a join. One array is refused, although it can be iterated."""
    if hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise TypeError(f"{operation} takes a sequence of tensors, got a {type(tensors).__name__}")
    inputs = [as_tensor(t, f"tensors[{i}]") for i, t in enumerate(tensors)]
    if not inputs:
        raise ValueError(f"{operation} needs at least one tensor, got none")
    return inputs


def _delivered(
    plan: Callable[..., Result],
    values: jax.Array,
    inputs: list[NpuTensor],
    *,
    out: NpuTensor | None,
    chip: Chip,
) -> NpuTensor:
    """Asks `plan` where the chip would leave the joined `values`, and stores them there."""
    placements = [placement_of(t) for t in inputs]
    result = plan(placements, values.shape, values.dtype, out_placement(out, values.dtype), chip)
    return deliver(values, result, out)
