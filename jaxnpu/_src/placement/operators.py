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
from jaxnpu._src.placement.chips import Chip, takes_legacy_path
from jaxnpu._src.placement.copies import place_resized
from jaxnpu._src.placement.descriptor import Placement


class Result(NamedTuple):
    """The view that an operator writes its values to, and the moves that bring `out` there first."""

    placement: Placement
    moves: tuple[Move, ...] = ()


def _is_legacy(operation: str, inputs: Sequence[Placement], out: Placement | None, chip: Chip) -> bool:
    formats = [each.descriptor.format for each in (*inputs, out) if each is not None]
    return takes_legacy_path(chip, operation, *formats)


def _into(out: Placement, shape: Shape, dtype: np.dtype, chip: Chip, legacy: bool) -> Result:
    """`out` is resized, and for a legacy operator cast to ND (torch_npu's OpPreparation.cpp)."""
    moves = []
    if out.view.shape != shape:
        moves.append(Move(out := place_resized(out, shape, dtype)))
    if legacy:
        moves.append(plan_cast(out, Layout(Format.ND), dtype, chip))
    return Result(moves[-1].placement if moves else out, tuple(moves))


def plan_stack(
    inputs: Sequence[Placement], shape: Shape, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """The legacy operator asks for ND, which stays ND at rank 5 (op-plugin's StackKernelNpu.cpp)."""
    legacy = _is_legacy("stack", inputs, out, chip)
    if out is not None:
        return _into(out, shape, dtype, chip, legacy)
    return Result(place_inheriting(shape, Format.ND, dtype, chip) if legacy else place_default(shape))


def plan_concatenate(
    inputs: Sequence[Placement], shape: Shape, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """The legacy operator keeps a format, unless some channels end inside a block (CatKernelNpu.cpp)."""
    legacy = _is_legacy("concatenate", inputs, out, chip)
    if out is not None:
        return _into(out, shape, dtype, chip, legacy)
    if not legacy:
        return Result(place_default(shape))
    filled = [source for source in inputs if source.view.size] or inputs
    ragged = any(len(view.shape) == 4 and view.shape[1] % TILE_ROWS for _, view in filled)
    return Result(place_inheriting(shape, Format.ND if ragged else filled[0].descriptor.format, dtype, chip))


def plan_masked_select(
    inputs: Sequence[Placement], count: int, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """The storage has room for every element, and the result views the `count` selected ones at its front.

    `inputs` are the tensor and the mask.
    """
    legacy = _is_legacy("masked_select", inputs, out, chip)
    room = (max(count, math.prod(np.broadcast_shapes(*(view.shape for _, view in inputs)))),)
    roomy, moves = Result(place_default(room)) if out is None else _into(out, room, dtype, chip, legacy)
    front = place_resized(roomy, (count,), dtype)
    return Result(front, (*moves, Move(front)))
