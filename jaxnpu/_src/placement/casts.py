"""Where a format cast leaves a tensor (torch_npu/csrc/aten/common/FormatCastKernelNpu.cpp).

Between two plain formats, a cast only changes the label. Any other is done in one of two ways:

- *aclnn* converts the tensor's own values, so the result is contiguous. It knows only some pairs of formats,
  types and ranks.
- The *legacy* cast converts the whole base, and keeps the view as it was.

The 910B and the 910_93 try aclnn first. Older chips have only the legacy cast, and the 950 has only aclnn.
The difference shows in a transposed matrix:

>>> from jaxnpu._src.placement.allocation import place_default
>>> descriptor, view = place_default((32, 32))
>>> transposed = Placement(descriptor, view.transpose(0, 1))
>>> for chip in ("910B", "910A"):
...     move = plan_cast(transposed, Layout(Format.FRACTAL_NZ), np.dtype("float16"), Chip(chip))
...     print(chip, move.placement.view.strides, move.own_values)
910B (32, 1) True
910A (1, 32) False
"""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import bit_width, element_type, is_float
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import NZ_FAMILY, NZ_VARIANTS, Format
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.formats.table import ORIGIN_OF, PLAIN_FORMATS
from jaxnpu._src.placement.allocation import check_tensor_layout, permitted_format, requested_descriptor
from jaxnpu._src.placement.chips import Chip, chip_spec
from jaxnpu._src.placement.descriptor import Descriptor, Placement, exact_descriptor

# What aclnn converts (hicann/ops-math, aclnn_npu_format_cast.cpp). A plain tensor goes to FRACTAL_NZ, or to
# the formats of its rank. A tiled tensor goes only to some plain formats.
_ACLNN_FROM_RANK = {4: (Format.NC1HWC0, Format.FRACTAL_Z), 5: (Format.NDC1HWC0, Format.FRACTAL_Z_3D)}
_ACLNN_TO_PLAIN = {
    Format.FRACTAL_NZ: (Format.ND,),
    Format.NC1HWC0: (Format.NCHW, Format.NHWC),
    Format.FRACTAL_Z: (Format.NCHW,),
    Format.NDC1HWC0: (Format.NCDHW,),
    Format.FRACTAL_Z_3D: (Format.NCDHW,),
}
_ACLNN_TYPES = ("int8", "uint8", "int32", "uint32", "float16", "bfloat16", "float32")  # on the 910B
_ACLNN_BLOCK_BITS = 256

# On the 950: each C0 that a type can be tiled with, and each C0 of a variant that it can be read back from.
_TILED_ON_950 = {
    "int8": (32,),
    "uint8": (32,),
    "float8_e4m3fn": (32,),
    "float16": (16,),
    "bfloat16": (16,),
    "int32": (16, 32),
    "float32": (8, 16, 32),
    "float4_e2m1fn": (32, 64),
}
_VARIANTS_UNTILED_ON_950 = {
    "int8": (16, 32),
    "uint8": (16, 32),
    "int32": (2, 4, 16, 32),
    "float32": (2, 4, 16, 32),
    "float4_e2m1fn": (32,),
}


class Move(NamedTuple):
    """A tensor's new placement, and what its new storage is filled from.

    With `own_values`, that is the elements of the old view. Otherwise it is the whole old base in flat
    order, followed by uninitialised elements if the new base is larger.
    """

    placement: Placement
    own_values: bool = False


def plan_cast(source: Placement, layout: Layout, dtype: np.dtype, chip: Chip) -> Move:
    """Plans `format_cast` to `layout`, by whichever way the chip would take."""
    old, view = source
    target = layout.format
    check_tensor_layout(layout)
    c0 = layout.for_type(dtype).c0
    if target == old.format and layout.c0 in (None, old.c0):
        return Move(source)
    if not old.is_internal and target in PLAIN_FORMATS:
        relabelled = old._replace(format=target, origin_format=target)
        return Move(Placement(relabelled, view))

    spec = chip_spec(chip)
    if not spec.legacy:
        return _cast_on_950(source, layout, dtype)
    if spec.aclnn_cast:
        if old.format == Format.ND and target == Format.FRACTAL_NZ and len(old.base_sizes) < 2:
            return Move(source)  # a vector or a scalar silently stays ND
        is_tried = dtype.name in _ACLNN_TYPES and view.shape == old.base_sizes
        if is_tried and not _aclnn_refusal(source, target, dtype, c0):
            return _aclnn_cast(view.shape, layout, dtype)
    elif c0 != Layout(target).for_type(dtype).c0:
        raise ValueError(f"a cast on the {chip.name} cannot choose C0, got c0={layout.c0}; the 910B can")
    return _legacy_cast(source, layout, dtype, chip)


def _legacy_cast(source: Placement, layout: Layout, dtype: np.dtype, chip: Chip) -> Move:
    """The base moves to a storage that is allocated like any other, so its format may be corrected."""
    old, view = source
    target = layout.format
    if old.is_internal and target not in PLAIN_FORMATS and ORIGIN_OF[old.format] != ORIGIN_OF[target]:
        raise ValueError(
            f"there is no cast from {old.format.name} to {target.name}; "
            f"cast to {ORIGIN_OF[old.format].name} in between"
        )
    permitted = permitted_format(target, chip)
    if permitted != target:
        layout = Layout(permitted)
    return Move(Placement(requested_descriptor(old.base_sizes, layout, dtype), view))


def _aclnn_cast(shape: Shape, layout: Layout, dtype: np.dtype) -> Move:
    """The view's values become a whole tensor in exactly this layout."""
    return Move(Placement.whole(exact_descriptor(shape, layout, dtype)), own_values=True)


def _natural_c0(dtype: np.dtype) -> int:
    """Counts the elements in 32 bytes. That is the C0 which aclnn means by FRACTAL_NZ itself."""
    return _ACLNN_BLOCK_BITS // bit_width(dtype)


def _aclnn_refusal(source: Placement, target: Format, dtype: np.dtype, c0: int | None) -> str | None:
    """Says why aclnn does not do this cast on any chip, or gives None."""
    old, view = source
    rank = len(view.shape)
    if view.size == 0:
        return "the tensor is empty"
    if old.is_internal:
        if not view.is_contiguous():
            return "the tensor is tiled and not contiguous"
        if target not in _ACLNN_TO_PLAIN.get(old.format, ()):
            return "it has no such conversion"
    elif target == Format.FRACTAL_NZ:
        if rank < 2:
            return "FRACTAL_NZ needs two axes"
        if rank in (4, 5) and c0 != _natural_c0(dtype):
            return f"at rank {rank} it needs c0={_natural_c0(dtype)}"
    elif target not in _ACLNN_FROM_RANK.get(rank, ()):
        return f"it has no such conversion at rank {rank}"
    return None


def _cast_on_950(source: Placement, layout: Layout, dtype: np.dtype) -> Move:
    """The 950 has only aclnn, which picks the variant of FRACTAL_NZ itself, whichever was asked for."""
    old, view = source
    if layout.format in NZ_FAMILY:
        c0 = layout.c0 or element_type(dtype).c0
        reason = _refusal_on_950(source, Format.FRACTAL_NZ, dtype, c0)
        has_variant = c0 != _natural_c0(dtype) and c0 in NZ_VARIANTS
        chosen = Layout(NZ_VARIANTS[c0] if has_variant else Format.FRACTAL_NZ, c0)
    else:
        reason = _refusal_on_950(source, layout.format, dtype, layout.c0)
        chosen = Layout(layout.format, layout.c0)
    if reason:
        raise ValueError(
            f"the 950 cannot cast {dtype} of shape {view.shape} from {old.format.name} to "
            f"{layout.format.name}: {reason}"
        )
    return _aclnn_cast(view.shape, chosen, dtype)


def _refusal_on_950(source: Placement, target: Format, dtype: np.dtype, c0: int | None) -> str | None:
    """Says why the 950 does not do this cast, or gives None."""
    old, view = source
    if dtype.name not in (*_ACLNN_TYPES, *_TILED_ON_950):
        return f"it takes only {', '.join(_TILED_ON_950)}"
    if old.format in NZ_FAMILY:  # the rules that all chips share know no variants
        source = Placement(old._replace(format=Format.FRACTAL_NZ), view)
    reason = _aclnn_refusal(source, target, dtype, c0)
    if reason:
        return reason
    if target == Format.FRACTAL_NZ:
        return _tiling_refusal_on_950(view.shape, dtype, c0)
    if old.format in NZ_FAMILY:
        return _untiling_refusal_on_950(old, view.shape, dtype)
    return None


def _tiling_refusal_on_950(shape: Shape, dtype: np.dtype, c0: int | None) -> str | None:
    offered = _TILED_ON_950.get(dtype.name, ())
    rank = len(shape)
    if not offered:
        return f"it tiles only {', '.join(_TILED_ON_950)}"
    if c0 not in offered:
        return f"c0={c0} is not offered for that type; {' or '.join(map(str, offered))} is"
    if c0 != _natural_c0(dtype):
        return None if rank <= 3 else f"c0={c0} needs 2 or 3 axes"
    if rank > 6:
        return "it takes at most 6 axes"
    is_wide_float = is_float(dtype) and bit_width(dtype) >= 16
    if is_wide_float and (rank in (4, 5) or shape[-2] == 1):
        return "that type needs 2, 3 or 6 axes, and more than one row"
    return None


def _untiling_refusal_on_950(old: Descriptor, shape: Shape, dtype: np.dtype) -> str | None:
    if old.format == Format.FRACTAL_NZ and old.c0 != _natural_c0(dtype):
        return f"its FRACTAL_NZ has C0 = {_natural_c0(dtype)}, not {old.c0}; tile the tensor with chip='950'"
    variants = _VARIANTS_UNTILED_ON_950.get(dtype.name, ())
    if dtype.name not in _TILED_ON_950 or (old.format != Format.FRACTAL_NZ and old.c0 not in variants):
        return "it does not take that type in that format"
    if not 2 <= len(shape) <= 6 or recipe_for(old.layout, shape).sizes != old.storage_sizes:
        return f"that shape must have 2 to 6 axes, and be stored as {old.storage_sizes}"
    return None
