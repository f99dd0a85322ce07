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
    """A flat buffer that the values may have been read from. Of a supposed one, only part is `known`."""

    name: str
    buffer: np.ndarray
    known: np.ndarray | None = None


def wrong_layouts(side: HostBuffer, other: np.ndarray, subject: str, judge: Judge) -> Iterator[Diagnosis]:
    """The layouts in which the bytes of `side` are the values `other`."""
    shape, own_shape = other.shape, side.placement.view.shape
    if not shape or not other.size:
        return
    plain = default_format(len(shape)).name, Recipe(shape)
    layouts = [plain, *_transposes(shape), *_tilings(shape, side.data.dtype)]
    probes = probes_of(shape)
    # A side of the right shape may be a longer buffer cut short. Otherwise the lengths must agree.
    likely = (
        (reading, name, recipe)
        for reading in _readings(side, shape)
        for name, recipe in layouts
        if (name != reading.name if own_shape == shape else math.prod(recipe.sizes) == reading.buffer.size)
        and _fits_probes(reading, recipe.locate(probes), other[probes])
    )
    for reading, name, recipe in itertools.islice(likely, max(4, _WORK // other.size)):
        if not _fits(reading, recipe, other, judge):
            continue
        cause = f"{subject} is {name}, read as {reading.name}"
        if name == reading.name:
            yield Diagnosis("shape", f"the values agree in order, but the shapes are {own_shape} and {shape}")
        elif reading.known is not None and (name, recipe) == plain:  # the data cannot tell these two apart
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


def _readings(side: HostBuffer, shape: Shape) -> Iterator[_Reading]:
    values, descriptor = side.values(), side.placement.descriptor
    if side.placement.is_whole and descriptor.recipe().steps:
        yield _Reading(str(descriptor.layout), side.data.ravel())
    yield _Reading(default_format(len(shape)).name, values.ravel())
    if values.shape == shape and len(shape) > 1:
        swap = Recipe(shape).then("permute", _last_two_swapped(len(shape)))
        for name, recipe in [("its transpose", swap), *_tilings(shape, values.dtype)]:
            if math.prod(recipe.sizes) <= 16 * values.size:
                yield _Reading(name, run(recipe, values).ravel(), _real_places(recipe))


def _real_places(recipe: Recipe) -> np.ndarray:
    return run(recipe, np.ones(recipe.shape, np.bool_)).ravel()


def _fits_probes(reading: _Reading, places: np.ndarray, wanted: np.ndarray) -> bool:
    seen = places < reading.buffer.size
    if reading.known is not None:
        seen[seen] = reading.known[places[seen]]
    return share_near(reading.buffer[places[seen]], wanted[seen]) > 0.75


def _fits(reading: _Reading, recipe: Recipe, values: np.ndarray, judge: Judge) -> bool:
    size = min(math.prod(recipe.sizes), reading.buffer.size)
    real = _real_places(recipe)[:size] & (reading.known is None or reading.known[:size])
    wanted = run(recipe, values).ravel()[:size][real]
    if wanted.size < values.size:
        # Part of the data proves a layout only where it is varied, and is not in its row-major place.
        numbers = run(recipe, np.arange(values.size).reshape(values.shape)).ravel()[:size]
        moved = wanted[(numbers != np.arange(size))[real]]
        if len(np.unique(moved)) < 8 or (reading.known is not None and wanted.size < values.size / 2):
            return False
    return proves(reading.buffer[:size][real], wanted, judge)
