"""Where operators leave their results, in a new tensor or in the caller's `out`.

Elementwise operators and reductions need no rule here: they use `place_default`.
"""

import itertools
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
    check_operator_rank(operation, shape, *(view.shape for _, view in inputs))
    formats = [each.descriptor.format for each in (*inputs, out) if each is not None]
    return takes_legacy_path(chip, operation, *formats)


def _into(out: Placement, shape: Shape, dtype: np.dtype, chip: Chip, legacy: bool) -> Result:
    """`out` is resized, and for a legacy operator cast to ND (torch_npu's OpPreparation.cpp)."""
    moves: list[Move] = []
    if out.view.shape != shape:
        moves += plan_resize(out, shape, dtype, chip)
        out = moves[-1].placement
    if legacy:
        moves.append(plan_cast(out, Layout(Format.ND), dtype, chip))
    return Result(moves[-1].placement if moves else out, tuple(moves))


def plan_stack(
    inputs: Sequence[Placement], shape: Shape, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """The legacy operator asks for ND, which stays ND at rank 5 (op-plugin's StackKernelNpu.cpp)."""
    legacy = _is_legacy("stack", inputs, shape, out, chip)
    if out is not None:
        return _into(out, shape, dtype, chip, legacy)
    return Result(place_inheriting(shape, Format.ND, dtype, chip) if legacy else place_default(shape))


def plan_concatenate(
    inputs: Sequence[Placement], shape: Shape, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """The legacy operator keeps a format, unless some channels end inside a block (CatKernelNpu.cpp)."""
    legacy = _is_legacy("concatenate", inputs, shape, out, chip)
    if out is not None:
        return _into(out, shape, dtype, chip, legacy)
    if not legacy:
        return Result(place_default(shape))
    first = next((source for source in inputs if source.view.shape != (0,)), inputs[0])
    images = itertools.takewhile(lambda sizes: len(sizes) == 4, (view.shape for _, view in inputs))
    ragged = any(sizes[1] % TILE_ROWS for sizes in images)
    return Result(place_inheriting(shape, Format.ND if ragged else first.descriptor.format, dtype, chip))


def plan_masked_select(
    inputs: Sequence[Placement], count: int, dtype: np.dtype, out: Placement | None, chip: Chip
) -> Result:
    """The storage has room for every element, and the result views the `count` selected ones at its front.

    `inputs` are the tensor and the mask. The legacy operator allocates in the tensor's format, but the resize
    that ends it (torch_npu's OpParamMaker.cpp) casts that to a plain one.
    """
    legacy = _is_legacy("masked_select", inputs, (count,), out, chip)
    room = (max(count, math.prod(np.broadcast_shapes(*(view.shape for _, view in inputs)))),)
    new = place_inheriting(room, inputs[0].descriptor.format if legacy else Format.ND, dtype, chip)
    roomy, moves = Result(new) if out is None else _into(out, room, dtype, chip, legacy)
    front = plan_resize(roomy, (count,), dtype, chip)
    return Result(front[-1].placement, (*moves, *front))
