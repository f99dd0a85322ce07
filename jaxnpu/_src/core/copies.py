"""Operations that move a tensor's values to another storage: casts, resizing and copies."""

import jax

from jaxnpu._src.base.arrays import ArrayLike, plain_array
from jaxnpu._src.base.shapes import ShapeLike, as_shape
from jaxnpu._src.core import storage
from jaxnpu._src.core.interface import as_tensor, from_storage, moved, with_values
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.placement.casts import plan_cast
from jaxnpu._src.placement.chips import (
    DEFAULT_CHIP,
    ChipLike,
    check_operator_rank,
    parse_chip,
    takes_legacy_path,
)
from jaxnpu._src.placement.copies import MemoryFormat, place_clone, plan_resize, preserves_strides


def format_cast(
    t: ArrayLike, format: FormatLike, *, c0: int | None = None, chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """The same values in another format, as `torch_npu.npu_format_cast` gives them.

    Between plain formats only the label changes. Otherwise the chip decides: its aclnn cast tiles the
    tensor's own values and leaves it contiguous, and its legacy cast converts the whole base and
    keeps the view.

    Args:
      t: a tensor, or an array of any library.
      format: the format to reach.
      c0: the innermost block, if not the default. It stands for upstream's `customize_dtype`: int32 gives 8.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      The tensor in the format that the chip grants, which may not be the one asked for.

    Raises:
      ValueError: if the chip has no such cast, or the format cannot hold the shape.

    >>> t = npu.format_cast(npu.zeros((15, 17), "float16"), "NZ")
    >>> t.storage_sizes, t.nbytes
    ((2, 1, 16, 16), 1024)
    """
    t = as_tensor(t)
    move = plan_cast(placement_of(t), Layout.parse(format, c0), t.dtype, parse_chip(chip))
    if move.placement == placement_of(t):
        return t
    with jax.named_scope("npu.format_cast"):
        return moved(t, move)


def resize(t: ArrayLike, shape: ShapeLike, *, chip: ChipLike = DEFAULT_CHIP) -> NpuTensor:
    """What `resize_` leaves: a row-major view of `shape`, over a storage that grows if it must.

    An internal format is first cast to its origin. Elements keep their flat order, new ones are
    uninitialised, and a storage never shrinks.

    Args:
      t: a tensor, or an array of any library.
      shape: the new shape.
      chip: the chip to model, as a name or a `Chip`. It decides that cast.

    Returns:
      A view of the old storage or of a larger one.

    Raises:
      ValueError: if an NHWC storage would have to grow to another rank, or at an offset; or if the chip has
        no such cast.

    >>> t = npu.resize(npu.zeros((1, 1, 1, 1, 1)), (25,))
    >>> t.shape, t.storage_sizes, t.format.name
    ((25,), (25,), 'NCDHW')
    """
    t = as_tensor(t)
    moves = plan_resize(placement_of(t), as_shape(shape), t.dtype, parse_chip(chip))
    with jax.named_scope("npu.resize"):
        for move in moves:
            t = moved(t, move)
    return t


def clone(
    t: ArrayLike, *, memory_format: MemoryFormat = "preserve", chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """A copy in a storage of its own.

    A plain format keeps the order of its strides, unless `memory_format` is "contiguous" or the chip
    compiles its operators. An internal format survives if the view is a simple part of its base.

    Args:
      t: a tensor, or an array of any library.
      memory_format: "preserve" keeps the order of the strides, and "contiguous" makes them row-major.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      The copy.

    Raises:
      ValueError: if the chip has no operators for the format of `t`, or `memory_format` is unknown.

    >>> t = npu.zeros((32, 32), format="NZ")
    >>> npu.clone(t[:16]).format.name, npu.clone(t.T).format.name
    ('FRACTAL_NZ', 'ND')
    """
    t = as_tensor(t)
    if not t.is_contiguous():
        check_operator_rank("copy", t.shape)
    placement = place_clone(placement_of(t), t.dtype, preserves_strides(memory_format), parse_chip(chip))
    with jax.named_scope("npu.clone"):
        data = storage.store(plain_array(t), placement)
        if data is t.data:
            data = data.copy()  # so that donating one of the two tensors leaves the other alive
        return from_storage(data, placement)


def contiguous(
    t: ArrayLike, *, memory_format: MemoryFormat = "contiguous", chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """`t` if its strides are row-major, and otherwise a row-major clone. It does not undo tiling.

    Args:
      t: a tensor, or an array of any library.
      memory_format: only "contiguous" is taken, as on the device.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      A tensor with row-major strides.

    Raises:
      ValueError: for another `memory_format`, or if the chip cannot clone `t`.

    >>> npu.contiguous(npu.zeros((2, 3)).T).strides
    (2, 1)
    """
    t = as_tensor(t)
    if preserves_strides(memory_format):
        raise ValueError(f"memory_format must be 'contiguous', got {memory_format!r}")
    chip = parse_chip(chip)
    return t if t.is_contiguous() else clone(t, memory_format="contiguous", chip=chip)


def copy_into(dst: ArrayLike, src: ArrayLike, *, chip: ChipLike = DEFAULT_CHIP) -> NpuTensor:
    """What `dst.copy_(src)` leaves: `dst`'s view of a storage that holds the write.

    `src` is broadcast and converted. The format and the rest of the storage are kept, and `.base` shows them.

    Args:
      dst: the tensor to write through.
      src: the values to write.
      chip: the chip to model, as a name or a `Chip`.

    Returns:
      The written tensor. `dst` itself is unchanged.

    Raises:
      ValueError: if `src` does not broadcast, `dst` overlaps itself, or the chip cannot copy these formats.

    >>> npu.copy_into(npu.zeros((2, 2), format="NZ")[:, 1], 5).base.tolist()
    [[0.0, 5.0], [0.0, 5.0]]
    """
    dst = as_tensor(dst, "dst")
    tensors = [t for t in (dst, src) if isinstance(t, NpuTensor)]
    formats = [t.format for t in tensors]
    takes_legacy_path(parse_chip(chip), "copy", *formats)  # raises if the chip has no path for these formats
    if not all(t.is_contiguous() for t in tensors):
        check_operator_rank("copy", dst.shape)  # a strided copy takes an operator, and so has its limits
    return with_values(dst, src)
