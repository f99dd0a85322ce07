"""Where a format cast leaves a tensor (torch_npu/csrc/aten/common/FormatCastKernelNpu.cpp)."""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.dtypes import bit_width, element_type, is_float
from jaxnpu._src.formats.ids import NZ_FAMILY, NZ_VARIANTS, Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import ORIGIN_OF, PLAIN_FORMATS
from jaxnpu._src.placement.allocation import check_tensor_layout, permitted_format, requested_descriptor
from jaxnpu._src.placement.chips import Chip, chip_spec
from jaxnpu._src.placement.descriptor import Placement, exact_descriptor

# The pairs that aclnn converts (hicann/ops-math, aclnn_npu_format_cast.cpp), beside those to FRACTAL_NZ.
_ACLNN_FROM_RANK = {4: (Format.NC1HWC0, Format.FRACTAL_Z), 5: (Format.NDC1HWC0, Format.FRACTAL_Z_3D)}
_ACLNN_TO_PLAIN = {
    Format.FRACTAL_NZ: (Format.ND,),
    Format.NC1HWC0: (Format.NCHW, Format.NHWC),
    Format.FRACTAL_Z: (Format.NCHW,),
    Format.NDC1HWC0: (Format.NCDHW,),
    Format.FRACTAL_Z_3D: (Format.NCDHW,),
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
        fp8 = is_float(dtype) and bit_width(dtype) == 8
        if view.shape == old.base_sizes and not fp8 and not _declined(source, target, dtype, block):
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
    if bit_width(dtype) > 32:
        return f"it does not take {dtype}"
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
    if rank in (4, 5) and c0 != 256 // bit_width(dtype):
        return f"at rank {rank} it needs c0={256 // bit_width(dtype)}"
    return None


def _on_950(source: Placement, layout: Layout, dtype: np.dtype) -> Move:
    """The 950 has only aclnn, which picks the variant of FRACTAL_NZ itself."""
    (old, view), target, c0 = source, layout.format, layout.c0
    width, rank, asked = bit_width(dtype), len(view.shape), target.name
    if old.format in NZ_FAMILY:
        source = Placement(old._replace(format=Format.FRACTAL_NZ), view)
    if target in NZ_FAMILY:
        target, c0 = Format.FRACTAL_NZ, c0 or element_type(dtype).c0
    reason = _declined(source, target, dtype, c0)
    if not reason and target == Format.FRACTAL_NZ:
        natural = 256 // width
        if rank > 6:
            reason = "it takes at most 6 axes"
        elif width == 16 and is_float(dtype) and (rank > 3 or view.shape[-2] == 1):
            reason = f"{dtype} needs 2 or 3 axes and more than one row"
        elif c0 != natural and (rank > 3 or width != 32 or c0 not in (16, 32)):
            reason = f"c0={c0} is not offered for {dtype} at rank {rank}; c0={natural} is"
        elif c0 != natural:
            target = NZ_VARIANTS[c0 or natural]
    if reason:
        raise ValueError(
            f"the 950 cannot cast shape {view.shape} from {old.format.name} to {asked}: {reason}"
        )
    return Move(Placement.whole(exact_descriptor(view.shape, Layout(target, c0), dtype)), own_values=True)
