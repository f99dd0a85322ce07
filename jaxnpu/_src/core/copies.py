"""Operations that move a tensor's values to another storage: casts, resizing and copies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnpu._src.core import storage
from jaxnpu._src.core.tensor import NpuTensor, as_tensor
from jaxnpu._src.layout.cast_rules import plan_cast
from jaxnpu._src.layout.chips import DEFAULT_CHIP, Chip, ChipLike, parse_chip, takes_legacy_path
from jaxnpu._src.layout.descriptor import Placement
from jaxnpu._src.layout.dtypes import uninitialised
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.formats import Format, FormatLike, parse_format
from jaxnpu._src.layout.rules import place_clone, place_resized, preserves
from jaxnpu._src.layout.shapes import Shape, ShapeLike, as_shape


def format_cast(
    t: Any, format: FormatLike, *, c0: int | None = None, chip: ChipLike = DEFAULT_CHIP
) -> NpuTensor:
    """The same values in another format, as `torch_npu.npu_format_cast` gives them.

    Between base formats only the label changes. Otherwise the chip decides: its aclnn cast tiles the
    tensor's own values and leaves it contiguous, and its legacy cast converts the whole base and
    keeps the view. `c0` stands for upstream's `customize_dtype`: 8 is what int32 gives.

    >>> t = npu.format_cast(npu.zeros((15, 17), "float16"), "NZ")
    >>> t.storage_sizes, t.nbytes
    ((2, 1, 16, 16), 1024)
    """
    t = as_tensor(t)
    old = t._placement
    placement, own_values = plan_cast(old, parse_format(format), t.dtype, c0, parse_chip(chip))
    if placement == old:
        return t
    with jax.named_scope("npu.format_cast"):
        if own_values and not old.is_whole:
            return NpuTensor._holding(t._values(), placement)
        there = old.descriptor.recipe().inverse().followed_by(placement.descriptor.recipe())
        return NpuTensor._new(run(there, t.data), placement)


def resize(t: Any, shape: ShapeLike) -> NpuTensor:
    """What `resize_` leaves: a row-major view of `shape`, over a storage that grows if it must.

    A private format first becomes its base. Elements keep their flat order, new ones are
    uninitialised, and a storage never shrinks.

    >>> t = npu.resize(npu.zeros((1, 1, 1, 1, 1)), (25,))
    >>> t.shape, t.storage_sizes, t.format.name
    ((25,), (25,), 'NCDHW')
    """
    t = as_tensor(t)
    old = t._placement.descriptor
    placement = place_resized(t._placement, as_shape(shape), t.dtype)
    new = placement.descriptor
    if new == old:
        return NpuTensor._new(t.data, placement)
    with jax.named_scope("npu.resize"):
        base = storage.untile(t.data, old)
        if added := new.elements - old.elements:
            xp = np if isinstance(base, np.ndarray) else jnp
            base = xp.concatenate([base.reshape(-1), xp.full(added, uninitialised(t.dtype))])
        return NpuTensor._new(base.reshape(new.storage_sizes), placement)


def clone(t: Any, *, memory_format: str = "preserve", chip: ChipLike = DEFAULT_CHIP) -> NpuTensor:
    """A copy in a storage of its own.

    A base format keeps the order of its strides, unless `memory_format` is "contiguous" or the chip
    compiles its operators. A private format survives if the view is a plain part of its base.

    >>> t = npu.zeros((32, 32), format="NZ")
    >>> npu.clone(t[:16]).format.name, npu.clone(t.T).format.name
    ('FRACTAL_NZ', 'ND')
    """
    t = as_tensor(t)
    placement = place_clone(t._placement, t.dtype, preserves(memory_format), parse_chip(chip))
    with jax.named_scope("npu.clone"):
        data = storage.store(t._values(), placement)
        return NpuTensor._new(data.copy() if data is t.data else data, placement)  # either may be donated


def contiguous(t: Any, *, memory_format: str = "contiguous", chip: ChipLike = DEFAULT_CHIP) -> NpuTensor:
    """`t` if its strides are row-major, and otherwise a row-major clone. It does not undo tiling.

    >>> npu.contiguous(npu.zeros((2, 3)).T).strides
    (2, 1)
    """
    t = as_tensor(t)
    if preserves(memory_format):
        raise ValueError(f"memory_format must be 'contiguous', got {memory_format!r}")
    chip = parse_chip(chip)
    return t if t.is_contiguous() else clone(t, memory_format="contiguous", chip=chip)


def copy_into(dst: Any, src: Any, *, chip: ChipLike = DEFAULT_CHIP) -> NpuTensor:
    """What `dst.copy_(src)` leaves: `dst`'s view of a storage that holds the write.

    `src` is broadcast and converted. The format and the rest of the storage are kept, and `.base` shows them.

    >>> npu.copy_into(npu.zeros((2, 2), format="NZ")[:, 1], 5).base.tolist()
    [[0.0, 5.0], [0.0, 5.0]]
    """
    dst = as_tensor(dst, "dst")
    takes_legacy_path(parse_chip(chip), "copy", *(t.format for t in (dst, src) if isinstance(t, NpuTensor)))
    return dst._written(..., "set", src)


def prepare_out(out: Any, shape: Shape, dtype: np.dtype, chip: Chip, legacy: bool) -> NpuTensor:
    """`out` as an operator leaves it before writing (torch_npu/csrc/framework/utils/OpPreparation.cpp)."""
    if out.dtype != dtype:
        raise TypeError(f"out must have the result's type {dtype}, got {out.dtype}")
    if out.shape != shape:
        out = resize(out, shape)
    return format_cast(out, Format.ND, chip=chip) if legacy else out


def formats_of(tensors: list[NpuTensor], out: Any) -> list[Format]:
    """The formats of an operator's tensor arguments."""
    if not isinstance(out, NpuTensor | None):
        raise TypeError(f"out must be an NpuTensor, got {type(out).__name__}")
    return [t.format for t in (*tensors, out) if t is not None]


def deliver(values: jax.Array, placement: Placement, out: Any, chip: Chip, legacy: bool) -> NpuTensor:
    """An operator's result: in a new storage with this placement, or else written to `out`."""
    if out is None:
        return NpuTensor._holding(values, placement)
    return prepare_out(out, values.shape, values.dtype, chip, legacy)._written(..., "set", values)
