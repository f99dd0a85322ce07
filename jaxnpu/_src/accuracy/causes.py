"""Explanations of a mismatch. Each is tried, and reported only if it makes the data agree."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.accuracy.criteria import Errors, Verdict, judge
from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.dtypes import DTYPES, bit_width, default_c0, is_float, is_integer
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.formats import Format
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape

_PROBES = 48  # elements that an explanation must roughly fit before all are compared
_LONGEST_SHIFT = 1 << 18
_TILED: dict[int, list[tuple[Format, str | None]]] = {
    2: [(Format.FRACTAL_Z, "ND")],
    4: [
        (Format.NC1HWC0, None),
        (Format.FRACTAL_Z, None),
        (Format.NC1HWC0, "NHWC"),
        (Format.FRACTAL_Z, "HWCN"),
    ],
    5: [(Format.NDC1HWC0, None), (Format.FRACTAL_Z_3D, None)],
}
_PERMUTED = {(0, 2, 3, 1): "NHWC", (2, 3, 1, 0): "HWCN", (0, 2, 3, 4, 1): "NDHWC"}


@dataclass(frozen=True)
class Side:
    """One of the two tensors: its buffer, how that was read, and the values that came of it."""

    data: np.ndarray
    arrangement: Arrangement
    values: np.ndarray


def explain(actual: Side, expected: Side, criterion: str) -> str | None:
    trial = _Trial(criterion)
    causes = [trial.layouts(actual, expected.values)]
    if actual.values.shape == expected.values.shape:
        causes += [trial.types(actual.values, expected.values), trial.shifts(actual.values, expected.values)]
    if actual.values.shape != expected.values.shape or expected.arrangement.recipe.steps:
        causes.append(
            f"as for the expected side, {cause}" for cause in trial.layouts(expected, actual.values)
        )
    return next(itertools.chain(*causes), None)


def _tilings(shape: Shape, dtype: np.dtype) -> Iterator[tuple[str, Recipe]]:
    formats = [(Format.FRACTAL_NZ, None), (Format.FRACTAL_ZZ, None)] * (len(shape) > 1) + _TILED.get(
        len(shape), []
    )
    for (format, axes), c0 in itertools.product(formats, dict.fromkeys((default_c0(dtype), 16, 8, 32, 4))):
        arrangement = Arrangement.of_layout(Layout(format, c0, axes=axes), shape, dtype)
        yield str(arrangement), arrangement.recipe


def _transposes(shape: Shape) -> Iterator[tuple[str, Recipe]]:
    axes = tuple(range(len(shape)))
    orders = (
        itertools.permutations(axes)
        if len(shape) <= 5
        else [axes, (*axes[:-2], axes[-1], axes[-2]), axes[::-1]]
    )
    for order in itertools.islice(orders, 1, None):
        name = "the transpose" if len(shape) == 2 else f"the transpose with axes {order}"
        yield (
            (f"{_PERMUTED[order]} ({name})" if order in _PERMUTED else name),
            Recipe(shape).then("permute", order),
        )


def _probes(shape: Shape) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.random.default_rng(0).integers(math.prod(shape), size=_PROBES), shape)


@dataclass(frozen=True)
class _Trial:
    criterion: str

    def judge(self, actual: np.ndarray, expected: np.ndarray) -> Verdict:
        return judge(Errors(actual.ravel(), expected.ravel()), self.criterion)

    def layouts(self, actual: Side, expected: np.ndarray) -> Iterator[str]:
        """The bytes are in one layout, and were read as another."""
        shape, dtype = expected.shape, actual.values.dtype
        if not shape or not expected.size:
            return
        plain = Arrangement.plain(shape)
        truths = [(str(plain), plain.recipe), *_transposes(shape), *_tilings(shape, dtype)]
        probes = _probes(shape)
        for read_as, buffer, known in self._readings(actual, shape):
            for name, recipe in truths:
                if self._holds(buffer, known, recipe, expected, probes, cut=actual.values.shape == shape):
                    if recipe is plain.recipe and not actual.arrangement.recipe.steps and known is None:
                        yield f"the values agree in order, but the shape is {actual.values.shape}, not {shape}"
                    else:
                        yield f"this is {name}, read as {read_as}"

    @staticmethod
    def _readings(actual: Side, shape: Shape) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
        """The flat buffers that the values may have come from, and which of their places are known."""
        values = actual.values
        if actual.arrangement.placement.is_whole and actual.arrangement.recipe.steps:
            yield str(actual.arrangement), actual.data.ravel(), None
        yield str(Arrangement.plain(shape)), values.ravel(), None
        if values.shape == shape and len(shape) > 1:
            swap = Recipe(shape).then("permute", (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2))
            for name, recipe in [("its transpose", swap), *_tilings(shape, values.dtype)]:
                if math.prod(recipe.sizes) <= 16 * values.size:
                    yield name, run(recipe, values).ravel(), run(recipe, np.ones(shape, np.bool_)).ravel()

    def _holds(
        self,
        buffer: np.ndarray,
        known: np.ndarray | None,
        recipe: Recipe,
        expected: np.ndarray,
        probes: tuple[np.ndarray, ...],
        cut: bool,
    ) -> bool:
        """Whether the buffer is `expected` in this layout. With `cut`, its length need not fit."""
        size = math.prod(recipe.sizes)
        if size != buffer.size and not cut:
            return False
        places = recipe.locate(probes)
        seen = places < buffer.size
        seen &= True if known is None else known[np.where(seen, places, 0)]
        if not seen.any() or not _roughly_equal(buffer[places[seen]], expected[probes][seen]).mean() > 0.75:
            return False
        size = min(size, buffer.size)
        real = run(recipe, np.ones(expected.shape, np.bool_)).ravel()[:size] & (known is None or known[:size])
        wanted = run(recipe, expected).ravel()[:size][real]
        if wanted.size < expected.size:
            # Part of the data proves a layout only where it is varied, and differs from the plain reading.
            moved = run(recipe, np.arange(expected.size).reshape(expected.shape)).ravel()[:size] != np.arange(
                size
            )
            if (known is not None and wanted.size < expected.size / 2) or len(
                np.unique(wanted[moved[real]])
            ) < 8:
                return False
        return self.judge(buffer[:size][real], wanted).passed

    def types(self, actual: np.ndarray, expected: np.ndarray) -> Iterator[str]:
        """The bytes are of another type of the same width."""
        for side, bits, values in (("this", actual, expected), ("the expected side", expected, actual)):
            if bits.dtype.kind == "c" or values.dtype.kind == "c" or bits.dtype == np.bool_:
                continue
            bits, values = bits.ravel(), values.ravel()
            for other in DTYPES.values():
                if (
                    other != bits.dtype
                    and bit_width(other) == bit_width(bits.dtype)
                    and (is_float(other) or is_integer(other))
                ):
                    stored = (
                        values.astype(np.float64).astype(other)
                        if other.isbuiltin != 1
                        else values.astype(other)
                    )
                    if (
                        _roughly_equal(stored, values).mean() > 0.9
                        and self.judge(bits.view(other), stored).passed
                    ):
                        yield f"{side} is {other}, read as {bits.dtype}"
        if actual.itemsize > 1 and self.judge(actual.byteswap(), expected).passed:
            yield "this is in the other byte order"

    def shifts(self, actual: np.ndarray, expected: np.ndarray) -> Iterator[str]:
        """The values are displaced along an axis, or along memory."""
        lines = [(f"along axis {axis}", axis) for axis in range(actual.ndim)] * (actual.ndim > 1)
        for where, axis in [*lines, ("in memory", None)]:
            a, e = (x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in (actual, expected))
            for shift in _likely_shifts(a, e):
                moved, home = (
                    a[max(shift, 0) : len(a) + min(shift, 0)],
                    e[max(-shift, 0) : len(e) - max(shift, 0)],
                )
                # The shift must be what mends the overlap: constant data agrees with any shift of itself.
                mended = self.judge(a[max(-shift, 0) : len(e) - max(shift, 0)], home).beyond.sum()
                if mended >= max(8, home.size / 4) and self.judge(moved, home).passed:
                    direction = "later" if shift > 0 else "earlier"
                    yield f"this is shifted by {abs(shift)} {where}: values come {direction} than expected"


def _likely_shifts(actual: np.ndarray, expected: np.ndarray) -> list[int]:
    """The few shortest shifts of axis 0 that fit all the probes."""
    reach = min(len(actual) // 2, _LONGEST_SHIFT)
    shifts = np.setdiff1d(np.arange(-reach, reach + 1), 0, assume_unique=True)
    for first, *rest in zip(*_probes(expected.shape), strict=True):
        there = first + shifts
        inside = (there >= 0) & (there < len(actual))
        shifts = shifts[
            ~inside | _roughly_equal(actual[(np.where(inside, there, 0), *rest)], expected[(first, *rest)])
        ]
    return sorted(shifts.tolist(), key=abs)[:4]


def _roughly_equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.isclose(a.astype(np.complex128), b.astype(np.complex128), rtol=0.15, atol=2e-3, equal_nan=True)
