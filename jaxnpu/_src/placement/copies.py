"""Where `resize`, `empty_like`, `clone`, a change of type and `bitcast` leave a tensor."""

import math
from typing import Literal

import numpy as np

from jaxnpu._src.base.dtypes import bit_width
from jaxnpu._src.base.shapes import Shape, row_major, unravel
from jaxnpu._src.formats.ids import NZ_FAMILY, NZ_VARIANTS, Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import ORIGIN_OF, TILE_ROWS
from jaxnpu._src.placement.allocation import (
    place_default,
    place_inheriting,
    place_strided,
)
from jaxnpu._src.placement.casts import Move, plan_cast
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip, check_operator_rank, takes_legacy_path
from jaxnpu._src.placement.descriptor import Descriptor, Placement, exact_descriptor
from jaxnpu._src.views.strides import dense_strides, preserved_strides
from jaxnpu._src.views.view import View

MemoryFormat = Literal["preserve", "contiguous"]


def preserves_strides(memory_format: MemoryFormat) -> bool:
    """Whether `memory_format` asks to keep the order of the strides. Takes PyTorch's constants too."""
    name = str(memory_format).removeprefix("torch.").removesuffix("_format")
    if name not in ("preserve", "contiguous"):
        raise ValueError(
            f"memory_format must be 'preserve' or 'contiguous', got {memory_format!r}; "
            "an NPU has no others, but permute gives channels-last strides"
        )
    return name == "preserve"


def plan_resize(source: Placement, shape: Shape, dtype: np.dtype, chip: Chip) -> tuple[Move, ...]:
    """An internal format is cast to its origin first (torch_npu's ResizeNpu.cpp)."""
    if not source.descriptor.is_internal:
        return (Move(_resized(source, shape)),)
    cast = plan_cast(source, Layout(ORIGIN_OF[source.descriptor.format]), dtype, chip)
    return cast, Move(_resized(cast.placement, shape))


def _resized(source: Placement, shape: Shape) -> Placement:
    """A row-major view of `shape`, over a storage that grows if it must (torch_npu's ResizeNpu.h)."""
    old, view = source
    if shape == view.shape:
        return Placement(old, view)
    view = View(shape, row_major(shape), view.offset)
    needed = view.offset + view.size
    if view.size == 0 or needed <= old.elements:
        return Placement(old, view)
    if old.format == Format.NHWC and (view.offset or len(shape) != 4):
        raise ValueError(
            f"an NHWC storage grows only to 4 axes at offset 0, got shape {shape} at offset {view.offset}; "
            "cast it to ND first"
        )
    if view.offset:
        return Placement(Descriptor(Format.ND, old.origin_format, (needed,), (needed,)), view)
    # An NCHW storage keeps four axes: the shape fills them from C on.
    lifted = (1, *shape, 1, 1, 1)[:4] if old.format == Format.NCHW and len(shape) < 4 else shape
    return Placement(Descriptor(old.format, old.origin_format, shape, lifted), view)


def place_like(source: Placement, dtype: np.dtype, preserve: bool, chip: Chip) -> Placement:
    """`empty_like` in torch_npu/csrc/aten/common/TensorFactories.cpp, since merge request 31959."""
    old, view = source
    if preserve and not old.is_internal:
        return place_strided(View(view.shape, dense_strides(view)))
    return place_inheriting(view.shape, old.format, dtype, chip)


def place_reshaped_copy(source: Placement, dtype: np.dtype) -> Placement:
    """The copy that `reshape` makes where no view will do. It is that of the default chip."""
    return place_clone(source, dtype, False, Chip(DEFAULT_CHIP))


def place_transferred(view: View) -> Placement:
    """A copy made by `to`: between host and device, or to another type."""
    return place_strided(View(view.shape, preserved_strides(view)))


def place_clone(source: Placement, dtype: np.dtype, preserve: bool, chip: Chip) -> Placement:
    """`clone` in torch_npu/csrc/aten/ops/op_api/CloneKernelOpApi.cpp and framework/contiguous/."""
    old, view = source
    if not view.is_contiguous():
        check_operator_rank("copy", view.shape)
    if not takes_legacy_path(chip, "clone", old.format):
        return place_transferred(view) if preserve else place_default(view.shape)
    if _is_box(source) or _is_reshape(source):
        return place_inheriting(view.shape, old.format, dtype, chip)
    return place_default(view.shape)


def _is_box(source: Placement) -> bool:
    """Whether the view takes a range of unit steps from each axis of its base."""
    base, view = source.descriptor.base_sizes, source.view
    if view.strides != row_major(base):
        return False
    starts = unravel(view.offset, tuple(size or 1 for size in base))
    return all(start + size <= limit for start, size, limit in zip(starts, view.shape, base, strict=True))


def _is_reshape(source: Placement) -> bool:
    """Whether the view's elements can be copied out of the storage as they lie."""
    old, view = source
    if not (old.is_internal and view.is_contiguous()):
        return view.is_contiguous()
    if old.format == Format.FRACTAL_NZ:
        matrix = old.base_sizes[-2:]
        aligned = all(size % TILE_ROWS == 0 for size in matrix)
        return view.shape[-2:] == matrix and (view.offset == 0 or aligned)
    return view.shape == old.base_sizes and math.prod(old.storage_sizes) == old.elements


def place_bitcast(source: Placement, old_dtype: np.dtype, dtype: np.dtype) -> Placement:
    """The same bytes counted in elements of another width, as PyTorch's `view(dtype)`."""
    old, view = source
    before, after = bit_width(old_dtype), bit_width(dtype)
    if before == after:
        return source

    def refuse(reason: str) -> ValueError:
        return ValueError(f"cannot bitcast shape {view.shape} from {old_dtype} to {dtype}: {reason}")

    def recount(elements: int, what: str) -> int:
        if elements * before % after:
            raise refuse(f"{what} must be a multiple of {after // before}, got {elements}")
        return elements * before // after

    def recount_last(sizes: Shape, what: str) -> Shape:
        return (*sizes[:-1], recount(sizes[-1], what))

    if not view.shape or view.strides[-1] != 1:
        raise refuse(f"the last axis must exist and have stride 1, got strides {view.strides}")
    view = View(
        recount_last(view.shape, "the last axis"),
        (*(recount(stride, "each other stride") for stride in view.strides[:-1]), 1),
        recount(view.offset, "the offset"),
    )
    if old.format in NZ_FAMILY and len(old.base_sizes) > 1 and not old.extra_axes:
        storage = recount_last(old.storage_sizes, "C0")
        variant = NZ_VARIANTS.get(storage[-1]) if old.format != Format.FRACTAL_NZ else None
        format = variant if variant and variant != Format.FRACTAL_NZ_C0_8 else Format.FRACTAL_NZ
        base = recount_last(old.base_sizes, "the base's last axis")
        return Placement(Descriptor(format, old.origin_format, base, storage), view)
    if old.is_internal:
        raise refuse(f"{old.format.name} does not keep the last axis together; cast to a plain format first")
    if old.base_sizes and old.base_sizes == old.storage_sizes and old.base_sizes[-1] * before % after == 0:
        base = recount_last(old.base_sizes, "the base's last axis")
    else:
        base = (recount(old.elements, "the size of the storage (clone the view to leave it)"),)
    return Placement(Descriptor(old.format, old.origin_format, base, base), view)


def place_packed(source: Placement, shape: Shape, dtype: np.dtype) -> Placement:
    """Words of `dtype` and `shape` that hold a FRACTAL_NZ weight's four-bit values.

    A tile's row has 32 bytes, except that the 950 packs each row of its variants where it lies
    (op-plugin's ConvertWeightToINT4PackKernelNpuOpApi.cpp).
    """
    old, layout = source.descriptor, Layout(Format.FRACTAL_NZ, 32 // dtype.itemsize)
    if old.format in (Format.FRACTAL_NZ_C0_16, Format.FRACTAL_NZ_C0_32) and dtype.itemsize == 4:
        layout = Layout(NZ_VARIANTS[old.storage_sizes[-1] // 8])
    return Placement.whole(exact_descriptor(shape, layout, dtype))
