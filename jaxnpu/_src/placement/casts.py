"""Where a format cast leaves a tensor (torch_npu/csrc/aten/common/FormatCastKernelNpu.cpp)."""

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

# The pairs that aclnn converts (hicann/ops-math, aclnn_npu_format_cast.cpp), beside those to FRACTAL_NZ.
_ACLNN_FROM_RANK = {4: (Format.NC1HWC0, Format.FRACTAL_Z), 5: (Format.NDC1HWC0, Format.FRACTAL_Z_3D)}
_ACLNN_TO_PLAIN = {
    Format.FRACTAL_NZ: (Format.ND,),
    Format.NC1HWC0: (Format.NCHW, Format.NHWC),
    Format.FRACTAL_Z: (Format.NCHW,),
    Format.NDC1HWC0: (Format.NCDHW,),
    Format.FRACTAL_Z_3D: (Format.NCDHW,),
}
# Its types on the 910B. On the 950: the C0 that each type can be tiled with, and read back from a variant.
_ACLNN_TYPES = ("int8", "uint8", "int32", "uint32", "float16", "bfloat16", "float32")
_TILED_ON_950 = {
    **dict.fromkeys(("int8", "uint8", "float8_e4m3fn"), (32,)),
    **dict.fromkeys(("float16", "bfloat16"), (16,)),
    "int32": (16, 32),
    "float32": (8, 16, 32),
    "float4_e2m1fn": (32, 64),
}
_VARIANTS_UNTILED_ON_950 = {
    **dict.fromkeys(("int8", "uint8"), (16, 32)),
    **dict.fromkeys(("int32", "float32"), (2, 4, 16, 32)),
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
    (old, view), target, c0 = source, layout.format, layout.c0
    check_tensor_layout(layout)
    block = layout.for_type(dtype).c0
    if target == old.format and c0 in (None, old.c0):
        return Move(source)
    if not old.is_internal and target in PLAIN_FORMATS:
        return Move(Placement(old._replace(format=target, origin_format=target), view))
    if not chip_spec(chip).legacy:
        return _on_950(source, layout, dtype)
    if chip_spec(chip).aclnn_cast:
        if old.format == Format.ND and target == Format.FRACTAL_NZ and len(old.base_sizes) < 2:
            return Move(source)
        takes = dtype.name in _ACLNN_TYPES and view.shape == old.base_sizes
        if takes and not _declined(source, target, dtype, block):
            return Move(Placement.whole(exact_descriptor(view.shape, layout, dtype)), own_values=True)
    elif block != Layout(target).for_type(dtype).c0:
        raise ValueError(f"a cast on the {chip.name} cannot choose C0, got c0={c0}; the 910B can")
    if old.is_internal and target not in PLAIN_FORMATS and ORIGIN_OF[old.format] != ORIGIN_OF[target]:
        raise ValueError(
            f"there is no cast from {old.format.name} to {target.name}; "
            f"cast to {ORIGIN_OF[old.format].name} in between"
        )
    allowed = permitted_format(target, chip)
    layout = layout if allowed == target else Layout(allowed)
    return Move(Placement(requested_descriptor(old.base_sizes, layout, dtype), view))


def _declined(source: Placement, target: Format, dtype: np.dtype, c0: int | None) -> str | None:
    """Why aclnn does not do this cast, if it does not."""
    old, view = source
    rank = len(view.shape)
    if view.size == 0:
        return "the tensor is empty"
    if old.is_internal:
        if not view.is_contiguous():
            return "the tensor is tiled and not contiguous"
        return None if target in _ACLNN_TO_PLAIN.get(old.format, ()) else "it has no such conversion"
    if target != Format.FRACTAL_NZ:
        return (
            None if target in _ACLNN_FROM_RANK.get(rank, ()) else f"it has no such conversion at rank {rank}"
        )
    if rank < 2:
        return "FRACTAL_NZ needs two axes"
    if rank in (4, 5) and c0 != _natural_c0(dtype):
        return f"at rank {rank} it needs c0={_natural_c0(dtype)}"
    return None


def _on_950(source: Placement, layout: Layout, dtype: np.dtype) -> Move:
    """The 950 has only aclnn, which picks the variant of FRACTAL_NZ itself."""
    (old, view), target, c0 = source, layout.format, layout.c0
    if old.format in NZ_FAMILY:
        source = Placement(old._replace(format=Format.FRACTAL_NZ), view)
    if target in NZ_FAMILY:
        target, c0 = Format.FRACTAL_NZ, c0 or element_type(dtype).c0
    if dtype.name not in (*_ACLNN_TYPES, *_TILED_ON_950):
        reason: str | None = f"it takes only {', '.join(_TILED_ON_950)}"
    else:
        reason = _declined(source, target, dtype, c0)
    if not reason and target == Format.FRACTAL_NZ:
        reason = _not_tiled_on_950(view.shape, dtype, c0)
        target = target if c0 == _natural_c0(dtype) else NZ_VARIANTS.get(c0 or 0, target)
    elif not reason and old.format in NZ_FAMILY:
        reason = _not_untiled_on_950(old, view.shape, dtype)
    if reason:
        raise ValueError(
            f"the 950 cannot cast {dtype} of shape {view.shape} from {old.format.name} to "
            f"{layout.format.name}: {reason}"
        )
    return Move(Placement.whole(exact_descriptor(view.shape, Layout(target, c0), dtype)), own_values=True)


def _natural_c0(dtype: np.dtype) -> int:
    """The elements in 32 bytes."""
    return 256 // bit_width(dtype)


def _not_tiled_on_950(shape: Shape, dtype: np.dtype, c0: int | None) -> str | None:
    offered, rank = _TILED_ON_950.get(dtype.name, ()), len(shape)
    if not offered:
        return f"it tiles only {', '.join(_TILED_ON_950)}"
    if c0 not in offered:
        return f"c0={c0} is not offered for that type; {' or '.join(map(str, offered))} is"
    if c0 != _natural_c0(dtype):
        return None if rank <= 3 else f"c0={c0} needs 2 or 3 axes"
    if rank > 6:
        return "it takes at most 6 axes"
    if is_float(dtype) and bit_width(dtype) >= 16 and (rank in (4, 5) or shape[-2] == 1):
        return "that type needs 2, 3 or 6 axes, and more than one row"
    return None


def _not_untiled_on_950(old: Descriptor, shape: Shape, dtype: np.dtype) -> str | None:
    if old.format == Format.FRACTAL_NZ and old.c0 != _natural_c0(dtype):
        return f"its FRACTAL_NZ has C0 = {_natural_c0(dtype)}, not {old.c0}; tile the tensor with chip='950'"
    variants = _VARIANTS_UNTILED_ON_950.get(dtype.name, ())
    if dtype.name not in _TILED_ON_950 or (old.format != Format.FRACTAL_NZ and old.c0 not in variants):
        return "it does not take that type in that format"
    if not 2 <= len(shape) <= 6 or recipe_for(old.layout, shape).sizes != old.storage_sizes:
        return f"that shape must have 2 to 6 axes, and be stored as {old.storage_sizes}"
    return None
