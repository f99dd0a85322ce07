"""`stack`, `unstack` and `concatenate`."""

import collections
import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.base.arrays import ArrayLike
from jaxnpu._src.base.shapes import as_axis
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
    inputs, chip = _inputs(tensors, "stack"), parse_chip(chip)
    for at, t in enumerate(inputs):
        if t.shape != inputs[0].shape:
            raise ValueError(
                f"stack needs equal shapes: tensors[0] has {inputs[0].shape}, tensors[{at}] {t.shape}"
            )
    axis = as_axis(axis, inputs[0].ndim + 1)
    # Inputs that are placed alike are joined as they lie and read together, in one piece of program.
    kinds: dict[tuple[Placement, np.dtype], list[tuple[int, jax.Array]]] = collections.defaultdict(list)
    for at, t in enumerate(inputs):
        if t.size < placement_of(t).descriptor.elements:
            t = from_values(t.to_array())
        kinds[placement_of(t), t.dtype].append((at, as_array(t.data, f"tensors[{at}]")))
    order = np.argsort([at for members in kinds.values() for at, _ in members]).astype(np.int32)
    leaves = [[data for _, data in members] for members in kinds.values()]
    values = _stack(leaves, order if len(kinds) > 1 else None, tuple(kind for kind, _ in kinds), axis)
    return _delivered(plan_stack, values, inputs, out, chip)


@functools.partial(jax.jit, static_argnums=(2, 3))
@jax.named_scope("npu.stack")
def _stack(
    leaves: list[list[jax.Array]], order: jax.Array | None, placements: tuple[Placement, ...], axis: int
) -> jax.Array:
    """Packs on axis 0, then moves that axis into place."""
    kinds = []
    for alike, placement in zip(leaves, placements, strict=True):
        packed = _join([jnp.atleast_1d(data) if data.ndim == 0 else data for data in alike], 0)
        packed = packed.reshape(len(alike), *placement.descriptor.storage_sizes)
        kinds.append(jax.vmap(functools.partial(storage.read, placement=placement))(packed))
    values = _join(kinds, 0)
    return jnp.moveaxis(values if order is None else values[order], 0, axis)


def _join(arrays: list[jax.Array], axis: int) -> jax.Array:
    dtype = promoted(*{array.dtype for array in arrays})
    arrays = [array if array.dtype == dtype else array.astype(dtype) for array in arrays]
    while len(arrays) > 1:
        arrays = [
            jax.lax.concatenate(arrays[at : at + _FAN_IN], axis) for at in range(0, len(arrays), _FAN_IN)
        ]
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
    return tuple(t.select(axis, at) for at in range(t.shape[as_axis(axis, t.ndim)]))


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
    inputs, chip = _inputs(tensors, "concatenate"), parse_chip(chip)
    joined = [t for t in inputs if t.shape != (0,)] or inputs  # as in PyTorch, shape (0,) fits anywhere
    first = joined[0].shape
    if not first:
        raise ValueError("concatenate needs tensors with at least one axis; stack joins scalars")
    axis = as_axis(axis, len(first))
    for t in joined:
        if t.ndim != len(first) or (*t.shape[:axis], first[axis], *t.shape[axis + 1 :]) != first:
            raise ValueError(
                f"concatenate needs shapes that differ only on axis {axis}, got {first} and {t.shape}"
            )
    with jax.named_scope("npu.concatenate"):
        values = _join([t.to_array() for t in joined], axis).astype(promoted(*{t.dtype for t in inputs}))
    return _delivered(plan_concatenate, values, inputs, out, chip)


def _delivered(
    plan: Callable[..., Result], values: jax.Array, inputs: list[NpuTensor], out: NpuTensor | None, chip: Chip
) -> NpuTensor:
    placements = [placement_of(t) for t in inputs]
    return deliver(
        values, plan(placements, values.shape, values.dtype, out_placement(out, values.dtype), chip), out
    )


def _inputs(tensors: Iterable[ArrayLike], operation: str) -> list[NpuTensor]:
    if hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        raise TypeError(f"{operation} takes a sequence of tensors, got a {type(tensors).__name__}")
    inputs = [as_tensor(t, f"tensors[{at}]") for at, t in enumerate(tensors)]
    if not inputs:
        raise ValueError(f"{operation} needs at least one tensor, got none")
    return inputs
