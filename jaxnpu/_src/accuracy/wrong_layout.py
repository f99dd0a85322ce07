"""The explanation that bytes in one layout were read as another. A transpose counts as a layout.

Such a fault has two halves: the layout in which the buffer was written, and the reading by which the actual
values were got from it. The search tries each pair of the two. It lays the actual values out by the reading,
which gives back the buffer, and the expected values by the written layout. If the pair is right, the two
buffers agree. Recipes can follow single elements, so the probes rule out most pairs with no buffer built.

Here the buffer 1, 4, 2, 5, 3, 6 was written column by column, and read row by row:

>>> expected = np.array([[1, 2, 3], [4, 5, 6]])
>>> actual = np.array([[1, 4, 2], [5, 3, 6]])
>>> npu.compare(actual, expected).diagnosis
'this is the transpose, read as ND'
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.comparison import Comparison, Side
from jaxnpu._src.accuracy.errors import count_true
from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES, Probes, near, probes_of, proves
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.accuracy.row_blocks import RowBlocks, usual_heights
from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.placement.descriptor import default_format

_WORK = 50_000_000  # elements compared in all; nearly constant data fits the probes of every layout
_FEWEST_TRIED = 4  # pairs that are compared in full, however large the data
_BLOCKS_TRIED = 16  # pairs with blocks of rows, of which there are hundreds
_LEAST_SHARE_NEAR = 0.75  # of the probes
_SAMPLED = 99_991  # positions, by which a partial buffer is seen to be varied
_FEWEST_DISTINCT = 8  # values among those
_MOST_GROWTH = 16  # times the values, that the padded buffer of a supposed reading may be
_HIGHEST_PERMUTED_RANK = 5  # above it, the orders of the axes are too many to try

_USUAL_C0S = (16, 8, 32, 4)
# By rank, the formats of images and weights, each with the order of the logical axes if that is not its own.
_CONVOLUTION_FORMATS: dict[int, list[tuple[Format, str | None]]] = {
    2: [(Format.FRACTAL_Z, "ND")],
    3: [(Format.NC1HWC0, None)],
    4: [
        (Format.NC1HWC0, None),
        (Format.FRACTAL_Z, None),
        (Format.NC1HWC0, "NHWC"),
        (Format.FRACTAL_Z, "HWCN"),
    ],
    5: [(Format.NDC1HWC0, None), (Format.FRACTAL_Z_3D, None)],
}
_NAMED_ORDERS = {(0, 2, 3, 1): "NHWC", (2, 3, 1, 0): "HWCN", (0, 2, 3, 4, 1): "NDHWC"}


class _NamedRecipe(NamedTuple):
    """A layout for one shape: what a diagnosis calls it, and the recipe from an array to its buffer."""

    name: str
    recipe: Recipe | RowBlocks

    @property
    def buffer_size(self) -> int:
        return math.prod(self.recipe.sizes)


class _Reading(NamedTuple):
    """A way in which the actual values may have been got from a buffer.

    Attributes:
      layout: what the buffer was taken to be.
      array: gives the buffer back, when it is laid out by that layout's recipe.
      is_supposed: whether this is only a guess at what was done to the data before it came here.
    """

    layout: _NamedRecipe
    array: np.ndarray
    is_supposed: bool = False


class _Guess(NamedTuple):
    """A cause to try: the buffer is in the layout `written`, and was taken by `reading`."""

    written: _NamedRecipe
    reading: _Reading


def wrong_layouts(comparison: Comparison) -> Iterator[Diagnosis]:
    """Yields the layouts in which the actual bytes are the expected values."""
    expected = comparison.expected.values
    if expected.ndim == 0 or expected.size == 0 or comparison.actual.values.size == 0:
        return
    most_tried = max(_FEWEST_TRIED, _WORK // expected.size)
    for guess in itertools.islice(_likely_guesses(comparison), most_tried):
        if _is_proved(guess, comparison):
            yield _diagnosis(guess, comparison)


def _diagnosis(guess: _Guess, comparison: Comparison) -> Diagnosis:
    written, read = guess.written.name, guess.reading.layout.name
    shape = comparison.expected.values.shape
    if written == read:
        own_shape = comparison.actual.values.shape
        return Diagnosis("shape", f"the values agree in order, but the shapes are {own_shape} and {shape}")
    cause = f"{comparison.actual.name} is {written}, read as {read}"
    if guess.reading.is_supposed and guess.written == _row_major(shape):
        # Untiling this side once too often looks the same as untiling the other side once too seldom.
        cause += f"; or the other side is {read}, read as {written}"
    return Diagnosis("layout", cause)


def _likely_guesses(comparison: Comparison) -> Iterator[_Guess]:
    """Yields the pairs of a written layout and a reading that fit the probes."""
    shape = comparison.expected.values.shape
    dtype = comparison.actual.buffer.data.dtype
    readings = list(_readings(comparison.actual, shape))
    whole = [_row_major(shape), *_transposes(shape), *_tilings(shape, dtype)]
    yield from _fitting_pairs(whole, readings, comparison)
    by_blocks = list(_tilings_by_blocks(shape, dtype))
    if by_blocks:
        yield from itertools.islice(_fitting_pairs(by_blocks, readings, comparison), _BLOCKS_TRIED)


def _fitting_pairs(
    layouts: list[_NamedRecipe], readings: list[_Reading], comparison: Comparison
) -> Iterator[_Guess]:
    expected = comparison.expected.values
    probes = probes_of(expected.shape)
    positions = np.stack([layout.recipe.locate(probes) for layout in layouts])
    for reading in readings:
        for written in itertools.compress(layouts, _fit_probes(reading, positions, probes, expected)):
            if comparison.shapes_agree:  # the buffer may have been longer, and cut short to this shape
                is_possible = written.name != reading.layout.name
            else:
                is_possible = written.buffer_size == reading.layout.buffer_size
            if is_possible:
                yield _Guess(written, reading)


def _row_major(shape: Shape) -> _NamedRecipe:
    return _NamedRecipe(default_format(len(shape)).name, Recipe(shape))


def _last_two_swapped(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


def _transposes(shape: Shape) -> Iterator[_NamedRecipe]:
    rank = len(shape)
    if rank <= _HIGHEST_PERMUTED_RANK:
        orders = list(itertools.permutations(range(rank)))[1:]  # the first moves nothing
    else:
        orders = [_last_two_swapped(rank)]
    for order in orders:
        name = "the transpose" if rank == 2 else f"the transpose with axes {order}"
        if order in _NAMED_ORDERS:
            name = f"{_NAMED_ORDERS[order]} ({name})"
        yield _NamedRecipe(name, Recipe(shape).then("permute", order))


def _tilings(shape: Shape, dtype: np.dtype) -> Iterator[_NamedRecipe]:
    """Yields each tiled format that suits the shape with each usual C0, that of the type first."""
    rank = len(shape)
    formats: list[tuple[Format, str | None]] = []
    if rank > 1:
        formats += [(Format.FRACTAL_NZ, None), (Format.FRACTAL_ZZ, None)]
    formats += _CONVOLUTION_FORMATS.get(rank, [])
    if rank == 4 and shape[1] <= 4:  # this format holds at most four channels
        formats.append((Format.FRACTAL_Z_C04, None))
    for (format, axes), c0 in itertools.product(formats, _c0s(dtype)):
        layout = Layout(format, c0, axes=axes)
        yield _NamedRecipe(str(layout), layout.recipe(shape, dtype))


def _tilings_by_blocks(shape: Shape, dtype: np.dtype) -> Iterator[_NamedRecipe]:
    """Yields the usual ways to cut the rows into blocks, and put each into FRACTAL_NZ alone."""
    if len(shape) < 2:
        return
    *_, rows, columns = shape
    for c0, height in itertools.product(_c0s(dtype), usual_heights(rows)):
        if columns > c0:  # a single column of tiles lies the same with blocks and without
            blocks = RowBlocks(shape, height, c0)
            yield _NamedRecipe(str(blocks), blocks)


def _c0s(dtype: np.dtype) -> list[int]:
    own_c0 = element_type(dtype).c0
    return [own_c0, *(c0 for c0 in _USUAL_C0S if c0 != own_c0)]


def _readings(actual: Side, expected_shape: Shape) -> Iterator[_Reading]:
    """Yields the ways in which the actual values may have been read, the surest first."""
    data, placement = actual.buffer
    values = actual.values
    # A tensor with a layout of its own still has its buffer, which needs no laying out.
    if placement.is_whole and placement.descriptor.recipe().steps:
        yield _Reading(_NamedRecipe(str(placement.descriptor.layout), Recipe(data.shape)), data)

    # The values may be the buffer as it lay.
    rank = len(expected_shape)
    yield _Reading(_NamedRecipe(default_format(rank).name, Recipe(values.shape)), values)

    # Or someone has already transposed or untiled the buffer, by the wrong layout.
    if values.shape == expected_shape and rank > 1:
        transposed = Recipe(values.shape).then("permute", _last_two_swapped(rank))
        for layout in [_NamedRecipe("its transpose", transposed), *_tilings(values.shape, values.dtype)]:
            if layout.buffer_size <= _MOST_GROWTH * values.size:
                yield _Reading(layout, values, is_supposed=True)


def _fit_probes(reading: _Reading, positions: np.ndarray, probes: Probes, expected: np.ndarray) -> np.ndarray:
    """Marks the layouts whose `positions` [layouts, probes] in the buffer roughly have the expected probes.

    The buffer is not built. Each position is followed back to the element of the array that was read from it.
    """
    sources, was_read = reading.layout.recipe.source_of(positions)
    sources = np.where(was_read, sources, 0)
    found = reading.array.flat[sources]
    are_near = was_read & near(found, expected[probes])
    fits = are_near.sum(axis=1) > _LEAST_SHARE_NEAR * was_read.sum(axis=1)
    if not fits.any():
        return np.asarray(fits)
    # All small values are near each other, as in a softmax. The proof will ask more, so the probes can too.
    are_far = was_read & ~near(found, expected[probes], atol=0)
    are_nonzero = was_read & ((found != 0) | (expected[probes] != 0))
    fits &= 2 * are_far.sum(axis=1) <= are_nonzero.sum(axis=1)
    if reading.is_supposed:
        # A written layout that only undoes the reading explains nothing.
        stayed = was_read & (sources == np.ravel_multi_index(probes, expected.shape))
        fits &= ~stayed.all(axis=1)
    return np.asarray(fits)


def _is_proved(guess: _Guess, comparison: Comparison) -> bool:
    """Whether the two buffers agree, at the positions where both hold a value."""
    written, reading = guess
    expected = comparison.expected.values
    size = min(written.buffer_size, reading.layout.buffer_size)
    in_both = _held_by_both(guess, size)
    compared = slice(None) if in_both is None else in_both

    expected_buffer = _laid_out(written.recipe, expected)[:size][compared]
    if expected_buffer.size < expected.size:
        # Part of the data is weaker evidence, so more is asked of it.
        if reading.is_supposed and expected_buffer.size < expected.size / 2:
            return False
        if not _moves_varied_values(written.recipe, expected, size, in_both):
            return False
        if comparison.mismatches is not None:  # a part that was right already shows nothing
            were_wrong = count_true(_laid_out(written.recipe, comparison.mismatches)[:size][compared])
            if were_wrong < FEWEST_MISMATCHES:
                return False
    actual_buffer = _laid_out(reading.layout.recipe, reading.array)[:size][compared]
    return proves(actual_buffer, expected_buffer, comparison.judge)


def _held_by_both(guess: _Guess, size: int) -> np.ndarray | None:
    """Marks which of the first `size` positions are padding in neither layout. None means all of them."""
    in_both = None
    for recipe in (guess.written.recipe, guess.reading.layout.recipe):
        if recipe.pads:
            held = _laid_out(recipe, np.ones(recipe.shape, np.bool_))[:size]
            in_both = held if in_both is None else in_both & held
    return in_both


def _moves_varied_values(
    recipe: Recipe | RowBlocks, values: np.ndarray, size: int, in_both: np.ndarray | None
) -> bool:
    """Whether the compared part of the buffer has varied values that are not in their row-major position.

    Constant values fit any layout, and so do those that a layout leaves where they were.
    """
    positions = np.arange(0, size, 1 + size // _SAMPLED)
    if in_both is not None:
        positions = positions[in_both[positions]]
    sources, _ = recipe.source_of(positions)
    moved = values.flat[sources[sources != positions]]
    return len(np.unique(moved)) >= _FEWEST_DISTINCT


def _laid_out(recipe: Recipe | RowBlocks, x: np.ndarray) -> np.ndarray:
    """Makes the flat buffer of `x`. With no steps it is `x` itself, which `run` would copy."""
    if isinstance(recipe, RowBlocks):
        return recipe.lay_out(x)
    return (run(recipe, x) if recipe.steps else x).ravel()
