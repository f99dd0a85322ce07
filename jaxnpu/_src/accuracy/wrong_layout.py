"""The explanation that bytes in one layout were read as another. A transpose counts as a layout."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.proof import probes_of, proves, share_near
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.base.dtypes import element_type
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.placement.buffers import HostBuffer
from jaxnpu._src.placement.descriptor import default_format

_WORK = 50_000_000  # elements compared in all; nearly constant data fits the probes of every layout
_SAMPLED = 99_991  # places, by which a partial buffer is seen to be varied
_TILED: dict[int, list[tuple[Format, str | None]]] = {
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
_PERMUTED = {(0, 2, 3, 1): "NHWC", (2, 3, 1, 0): "HWCN", (0, 2, 3, 4, 1): "NDHWC"}


class _Reading(NamedTuple):
    """A flat buffer that the values may have been read from. It is `array`, laid out by `recipe`."""

    name: str
    array: np.ndarray
    recipe: Recipe
    is_supposed: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.recipe.sizes)


def wrong_layouts(
    side: HostBuffer, values: np.ndarray, other: np.ndarray, subject: str, judge: Judge
) -> Iterator[Diagnosis]:
    """The layouts in which the bytes of `side`, which reads as `values`, are the values `other`."""
    shape, own_shape = other.shape, side.placement.view.shape
    if not shape or not other.size:
        return
    plain = default_format(len(shape)).name, Recipe(shape)
    layouts = [plain, *_transposes(shape), *_tilings(shape, side.data.dtype)]
    probes = probes_of(shape)
    located = [(name, recipe, recipe.locate(probes)) for name, recipe in layouts]
    # A side of the right shape may be a longer buffer cut short. Otherwise the lengths must agree.
    likely = (
        (reading, name, recipe)
        for reading in _readings(side, values, shape)
        for name, recipe, places in located
        if (name != reading.name if own_shape == shape else math.prod(recipe.sizes) == reading.size)
        and _fits_probes(reading, places, probes, other)
    )
    for reading, name, recipe in itertools.islice(likely, max(4, _WORK // other.size)):
        if not _fits(reading, recipe, other, judge):
            continue
        cause = f"{subject} is {name}, read as {reading.name}"
        if name == reading.name:
            yield Diagnosis("shape", f"the values agree in order, but the shapes are {own_shape} and {shape}")
        elif reading.is_supposed and (name, recipe) == plain:  # the data cannot tell these two apart
            yield Diagnosis("layout", f"{cause}; or the other side is {reading.name}, read as {name}")
        else:
            yield Diagnosis("layout", cause)


def _tilings(shape: Shape, dtype: np.dtype) -> Iterator[tuple[str, Recipe]]:
    formats = list(_TILED.get(len(shape), []))
    if len(shape) > 1:
        formats[:0] = [(Format.FRACTAL_NZ, None), (Format.FRACTAL_ZZ, None)]
    if len(shape) == 4 and shape[1] <= 4:
        formats.append((Format.FRACTAL_Z_C04, None))
    for (format, axes), c0 in itertools.product(
        formats, dict.fromkeys((element_type(dtype).c0, 16, 8, 32, 4))
    ):
        layout = Layout(format, c0, axes=axes)
        yield str(layout), layout.recipe(shape, dtype)


def _last_two_swapped(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


def _transposes(shape: Shape) -> Iterator[tuple[str, Recipe]]:
    rank = len(shape)
    orders = list(itertools.permutations(range(rank)))[1:] if rank <= 5 else [_last_two_swapped(rank)]
    for order in orders:
        name = "the transpose" if rank == 2 else f"the transpose with axes {order}"
        name = f"{_PERMUTED[order]} ({name})" if order in _PERMUTED else name
        yield name, Recipe(shape).then("permute", order)


def _readings(side: HostBuffer, values: np.ndarray, shape: Shape) -> Iterator[_Reading]:
    descriptor = side.placement.descriptor
    if side.placement.is_whole and descriptor.recipe().steps:
        yield _Reading(str(descriptor.layout), side.data, Recipe(side.data.shape))
    yield _Reading(default_format(len(shape)).name, values, Recipe(values.shape))
    if values.shape == shape and len(shape) > 1:
        swap = Recipe(shape).then("permute", _last_two_swapped(len(shape)))
        for name, recipe in [("its transpose", swap), *_tilings(shape, values.dtype)]:
            if math.prod(recipe.sizes) <= 16 * values.size:
                yield _Reading(name, values, recipe, is_supposed=True)


def _laid_out(recipe: Recipe, x: np.ndarray) -> np.ndarray:
    return (run(recipe, x) if recipe.steps else x).ravel()


def _fits_probes(
    reading: _Reading, places: np.ndarray, probes: tuple[np.ndarray, ...], values: np.ndarray
) -> bool:
    """Follows the probes back to the side's own elements, without building its buffer."""
    sources, seen = reading.recipe.source_of(places)
    if (
        reading.is_supposed
        and seen.all()
        and np.array_equal(sources, np.ravel_multi_index(probes, values.shape))
    ):
        return False  # the layout only undoes the reading
    return share_near(reading.array.flat[sources[seen]], values[probes][seen]) > 0.75


def _fits(reading: _Reading, recipe: Recipe, values: np.ndarray, judge: Judge) -> bool:
    size, real = min(math.prod(recipe.sizes), reading.size), None
    for padded in (each for each in (recipe, reading.recipe) if each.pads):
        places = _laid_out(padded, np.ones(padded.shape, np.bool_))[:size]
        real = places if real is None else real & places
    kept = slice(None) if real is None else real
    wanted = _laid_out(recipe, values)[:size][kept]
    if wanted.size < values.size:
        # Part of the data proves a layout only where it is varied, and is not in its row-major place.
        some = np.arange(0, size, 1 + size // _SAMPLED)
        some = some if real is None else some[real[some]]
        sources = recipe.source_of(some)[0]
        moved = values.flat[sources[sources != some]]
        if len(np.unique(moved)) < 8 or (reading.is_supposed and wanted.size < values.size / 2):
            return False
    return proves(_laid_out(reading.recipe, reading.array)[:size][kept], wanted, judge)
