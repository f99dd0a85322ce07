"""Where `resize`, `empty_like`, `clone`, a change of type and `bitcast` leave a tensor.

What a copy keeps depends on which implementation makes it. aclnn's keeps the order of the strides, as PyTorch
does, and takes the default format of its rank. The legacy one is always row-major, and keeps the format only
if the view is a slice or a reshape of its base. So the clone of a transposed ND matrix is transposed on the
910B, and row-major on the 910A. A clone of some rows of a FRACTAL_NZ matrix is tiled on both, and a clone of
its transpose is ND.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxnpu._src.base.dtypes import bit_width
from jaxnpu._src.base.shapes import Shape, row_major, unravel
from jaxnpu._src.formats.ids import NZ_FAMILY, NZ_VARIANTS, Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import ORIGIN_OF, TILE_ROWS
from jaxnpu._src.placement.allocation import place_default, place_inheriting, place_strided
from jaxnpu._src.placement.casts import Move, plan_cast
from jaxnpu._src.placement.chips import DEFAULT_CHIP, Chip, takes_legacy_path
from jaxnpu._src.placement.descriptor import Descriptor, Placement, exact_descriptor
from jaxnpu._src.views.strides import dense_strides, preserved_strides
from jaxnpu._src.views.view import View

MemoryFormat = Literal["preserve", "contiguous"]

_PACKED_ROW_BYTES = 32
_VALUES_PER_WORD = 8  # of four bits each, in a word of four bytes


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
    """Plans `resize`, which casts an internal format to its origin first (torch_npu's ResizeNpu.cpp)."""
    if not source.descriptor.is_internal:
        return (Move(_resized(source, shape)),)
    cast = plan_cast(source, Layout(ORIGIN_OF[source.descriptor.format]), dtype, chip)
    return cast, Move(_resized(cast.placement, shape))


def _resized(source: Placement, shape: Shape) -> Placement:
    """Places a row-major view of `shape` on a plain storage, which grows if it must (ResizeNpu.h)."""
    old, view = source
    if shape == view.shape:
        return source
    view = View(shape, row_major(shape), view.offset)
    needed = view.offset + view.size
    if view.size == 0 or needed <= old.elements:
        return Placement(old, view)
    if old.format == Format.NHWC and (view.offset or len(shape) != 4):
        raise ValueError(
            f"an NHWC storage grows only to 4 axes at offset 0, got shape {shape} at offset {view.offset}; "
            "cast it to ND first"
        )
    if view.offset:  # the view is not all of the new base, which is therefore flat
        return Placement(Descriptor(Format.ND, old.origin_format, (needed,), (needed,)), view)
    storage = shape
    if old.format == Format.NCHW and len(shape) < 4:
        # An NCHW storage keeps four axes, which the shape fills from C on: (a, b) is stored as (1, a, b, 1).
        storage = (1, *shape, 1, 1, 1)[:4]
    return Placement(Descriptor(old.format, old.origin_format, shape, storage), view)


def place_like(source: Placement, dtype: np.dtype, preserve: bool, chip: Chip) -> Placement:
    """Places the result of `empty_like`. With `preserve`, a plain tensor keeps the order of its strides.

    The rule is that of torch_npu/csrc/aten/common/TensorFactories.cpp, since merge request 31959.
    """
    old, view = source
    if preserve and not old.is_internal:
        return place_strided(View(view.shape, dense_strides(view)))
    return place_inheriting(view.shape, old.format, dtype, chip)


def place_reshaped_copy(source: Placement, dtype: np.dtype) -> Placement:
    """Places the copy that `reshape` makes where no view will do, as the default chip would."""
    return place_clone(source, dtype, preserve=False, chip=Chip(DEFAULT_CHIP))


def place_transferred(view: View) -> Placement:
    """Places a copy made by `to`: between host and device, or to another type."""
    return place_strided(View(view.shape, preserved_strides(view)))


def place_clone(source: Placement, dtype: np.dtype, preserve: bool, chip: Chip) -> Placement:
    """Places the result of `clone`. Only aclnn heeds `preserve`, which keeps the order of the strides.

    The rules are those of torch_npu/csrc/aten/ops/op_api/CloneKernelOpApi.cpp and framework/contiguous/.
    """
    old, view = source
    if not takes_legacy_path(chip, "clone", old.format):
        return place_transferred(view) if preserve else place_default(view.shape)
    if _is_slice(source) or _is_reshape(source):
        return place_inheriting(view.shape, old.format, dtype, chip)
    return place_default(view.shape)


def _is_slice(source: Placement) -> bool:
    """Whether the view takes a range of unit steps from each axis of its base."""
    old, view = source
    base = old.base_sizes
    if view.strides != row_major(base):
        return False
    starts = unravel(view.offset, tuple(size or 1 for size in base))
    return all(start + size <= limit for start, size, limit in zip(starts, view.shape, base, strict=True))


def _is_reshape(source: Placement) -> bool:
    """Whether the view's elements can be copied out of the storage as they lie."""
    old, view = source
    if not view.is_contiguous():
        return False
    if not old.is_internal:
        return True
    if old.format == Format.FRACTAL_NZ:
        # Whole matrices lie one after another, but padding before them would shift the view's offset.
        matrix = old.base_sizes[-2:]
        is_aligned = all(size % TILE_ROWS == 0 for size in matrix)
        return view.shape[-2:] == matrix and (view.offset == 0 or is_aligned)
    has_padding = math.prod(old.storage_sizes) != old.elements
    return view.shape == old.base_sizes and not has_padding


@dataclass(slots=True)
class _Bitcast:
    """Counts elements of `old_dtype` anew in `dtype`. Its errors name the tensor's `shape`."""

    shape: Shape
    old_dtype: np.dtype
    dtype: np.dtype
    old_bits: int
    new_bits: int

    def error(self, reason: str) -> ValueError:
        return ValueError(
            f"cannot bitcast shape {self.shape} from {self.old_dtype} to {self.dtype}: {reason}"
        )

    def recount(self, elements: int, what: str) -> int:
        bits = elements * self.old_bits
        if bits % self.new_bits:
            raise self.error(f"{what} must be a multiple of {self.new_bits // self.old_bits}, got {elements}")
        return bits // self.new_bits

    def recount_last(self, sizes: Shape, what: str) -> Shape:
        return (*sizes[:-1], self.recount(sizes[-1], what))


def place_bitcast(source: Placement, old_dtype: np.dtype, dtype: np.dtype) -> Placement:
    """Counts the same bytes in elements of another width, as PyTorch's `view(dtype)` does.

    Only the last axis changes its length. In FRACTAL_NZ a tile's row keeps its bytes, so C0 changes with it:
    int8 [32, 64] with C0 = 32 is int32 [32, 16] with C0 = 8.
    """
    old, view = source
    old_bits = bit_width(old_dtype)
    new_bits = bit_width(dtype)
    if old_bits == new_bits:
        return source

    cast = _Bitcast(view.shape, old_dtype, dtype, old_bits, new_bits)
    if not view.shape or view.strides[-1] != 1:
        raise cast.error(f"the last axis must exist and have stride 1, got strides {view.strides}")
    shape = cast.recount_last(view.shape, "the last axis")
    outer_strides = [cast.recount(stride, "each other stride") for stride in view.strides[:-1]]
    offset = cast.recount(view.offset, "the offset")
    return Placement(_bitcast_descriptor(old, cast), View(shape, (*outer_strides, 1), offset))


def _bitcast_descriptor(old: Descriptor, cast: _Bitcast) -> Descriptor:
    if old.format in NZ_FAMILY and len(old.base_sizes) > 1 and not old.extra_axes:
        storage = cast.recount_last(old.storage_sizes, "C0")
        base = cast.recount_last(old.base_sizes, "the base's last axis")
        # A variant becomes the variant of the new C0, if there is one that torch_npu can allocate.
        format = NZ_VARIANTS.get(storage[-1], Format.FRACTAL_NZ)
        if old.format == Format.FRACTAL_NZ or format == Format.FRACTAL_NZ_C0_8:
            format = Format.FRACTAL_NZ
        return Descriptor(format, old.origin_format, base, storage)
    if old.is_internal:
        raise cast.error(
            f"{old.format.name} does not keep the last axis together; cast to a plain format first"
        )

    # A plain base keeps its axes if its rows hold whole new elements, and otherwise becomes flat.
    has_rows = len(old.base_sizes) > 0 and old.base_sizes == old.storage_sizes
    if has_rows and old.base_sizes[-1] * cast.old_bits % cast.new_bits == 0:
        base = cast.recount_last(old.base_sizes, "the base's last axis")
    else:
        base = (cast.recount(old.elements, "the size of the storage (clone the view to leave it)"),)
    return Descriptor(old.format, old.origin_format, base, base)


def place_packed(source: Placement, shape: Shape, dtype: np.dtype) -> Placement:
    """Places the words, of `dtype` and `shape`, that hold a FRACTAL_NZ weight's four-bit values.

    A tile's row has 32 bytes, except that the 950 packs each row of its variants where it lies
    (op-plugin's ConvertWeightToINT4PackKernelNpuOpApi.cpp).
    """
    old = source.descriptor
    if old.format in (Format.FRACTAL_NZ_C0_16, Format.FRACTAL_NZ_C0_32) and dtype.itemsize == 4:
        words_per_row = old.storage_sizes[-1] // _VALUES_PER_WORD
        layout = Layout(NZ_VARIANTS[words_per_row])
    else:
        layout = Layout(Format.FRACTAL_NZ, c0=_PACKED_ROW_BYTES // dtype.itemsize)
    return Placement.whole(exact_descriptor(shape, layout, dtype))
