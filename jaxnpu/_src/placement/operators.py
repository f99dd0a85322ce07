"""Where operators leave their results, in a new tensor or in the caller's `out`.

Elementwise operators and reductions need no rule here: they use `place_default`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.placement.allocation import place_default, place_inheriting
from jaxnpu._src.placement.casts import Move, plan_cast
from jaxnpu._src.placement.chips import Chip, check_operator_rank, takes_legacy_path
from jaxnpu._src.placement.copies import plan_resize
from jaxnpu._src.placement.descriptor import Placement


class Result(NamedTuple):
    """The view that an operator writes its values to, and the moves that bring `out` there first."""

    placement: Placement
    moves: tuple[Move, ...] = ()


def _is_legacy(
    operation: str, inputs: Sequence[Placement], shape: Shape, out: Placement | None, chip: Chip
) -> bool:
    """Whether the operator runs its legacy implementation. It also warns of too many axes."""
    check_operator_rank(operation, shape, *(view.shape for _, view in inputs))
    formats = [each.descriptor.format for each in (*inputs, out) if each is not None]
    return takes_legacy_path(chip, operation, *formats)


def _into(out: Placement, shape: Shape, dtype: np.dtype, chip: Chip, *, legacy: bool) -> Result:
    """Prepares `out`: it is resized, and for a legacy operator cast to ND (torch_npu's OpPreparation.cpp)."""
    moves: list[Move] = []
    if out.view.shape != shape:
        moves += plan_resize(out, shape, dtype, chip)
        out = moves[-1].placement
    if legacy:
        moves.append(plan_cast(out, Layout(Format.ND), dtype, chip))
        out = moves[-1].placement
    return Result(out, tuple(moves))


def plan_stack(
    inputs: Sequence[Placement], shape: Shape, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """Places the result of `stack`, which has `shape`.

    The legacy operator asks for ND, which stays ND at rank 5 (op-plugin's StackKernelNpu.cpp).
    """
    legacy = _is_legacy("stack", inputs, shape, out, chip)
    if out is not None:
        return _into(out, shape, dtype, chip, legacy=legacy)
    return Result(place_inheriting(shape, Format.ND, dtype, chip) if legacy else place_default(shape))


def plan_concatenate(
    inputs: Sequence[Placement], shape: Shape, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """Places the result of `concatenate`, which has `shape`.

    The legacy operator keeps its first input's format, unless the channels of some image end inside a block
    (op-plugin's CatKernelNpu.cpp).
    """
    legacy = _is_legacy("concatenate", inputs, shape, out, chip)
    if out is not None:
        return _into(out, shape, dtype, chip, legacy=legacy)
    if not legacy:
        return Result(place_default(shape))
    # As in PyTorch, an empty vector may be joined to anything, and is passed over.
    first = next((source for source in inputs if source.view.shape != (0,)), inputs[0])
    format = Format.ND if _has_ragged_channels(inputs) else first.descriptor.format
    return Result(place_inheriting(shape, format, dtype, chip))


def _has_ragged_channels(inputs: Sequence[Placement]) -> bool:
    """Whether an image's channels end inside a block. The search ends at an input that is no image."""
    for _, view in inputs:
        if len(view.shape) != 4:
            return False
        if view.shape[1] % TILE_ROWS:
            return True
    return False


def plan_masked_select(
    inputs: Sequence[Placement], count: int, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """Places the result of `masked_select`, whose `inputs` are the tensor and the mask.

    The storage has room for every element, and the result views the `count` selected ones at its front. The
    legacy operator allocates in the tensor's format, but the resize that ends it (torch_npu's
    OpParamMaker.cpp) casts that to a plain one.
    """
    legacy = _is_legacy("masked_select", inputs, (count,), out, chip)
    elements = math.prod(np.broadcast_shapes(*(view.shape for _, view in inputs)))
    room = (max(count, elements),)
    if out is None:
        format = inputs[0].descriptor.format if legacy else Format.ND
        allocated = Result(place_inheriting(room, format, dtype, chip))
    else:
        allocated = _into(out, room, dtype, chip, legacy=legacy)
    shrinking = plan_resize(allocated.placement, (count,), dtype, chip)
    return Result(shrinking[-1].placement, (*allocated.moves, *shrinking))
