"""Explanations of a mismatch. Each is tried, and reported only if it makes the data agree."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxnpu._src.accuracy.criteria import Errors, Verdict, judge
from jaxnpu._src.layout.arrangement import Arrangement
from jaxnpu._src.layout.convert import Layout
from jaxnpu._src.layout.dtypes import NAMES, TypeName, bit_width, default_c0, parse_dtype
from jaxnpu._src.layout.executor import run
from jaxnpu._src.layout.formats import Format
from jaxnpu._src.layout.recipe import Recipe
from jaxnpu._src.layout.shapes import Shape

_PROBES = 48  # elements that an explanation must roughly fit before all are compared
_WORK = 50_000_000  # elements compared in all; nearly constant data fits the probes of every explanation
_LONGEST_SHIFT = 1 << 18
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


@dataclass(frozen=True)
class Side:
    """One of the two tensors: its buffer, how that was read, and the values that came of it."""

    data: np.ndarray
    arrangement: Arrangement
    values: np.ndarray


def explain(actual: Side, expected: Side, criterion: str) -> str | None:
    trial = _Trial(criterion, checks_left=max(6, _WORK // max(1, expected.values.size)))
    causes = [trial.layouts(actual, expected.values)]
    if actual.values.shape == expected.values.shape:
        causes += [trial.types(actual.values, expected.values), trial.shifts(actual.values, expected.values)]
    swapped = trial.layouts(expected, actual.values)
    at = 0 if expected.values.ndim > actual.values.ndim > 1 else len(causes)  # tiles have more axes
    causes.insert(at, (cause.replace("this is", "the expected side is", 1) for cause in swapped))
    return next(itertools.chain(*causes), None)


def _tilings(shape: Shape, dtype: np.dtype) -> Iterator[tuple[str, Recipe]]:
    formats = [(Format.FRACTAL_NZ, None), (Format.FRACTAL_ZZ, None)] * (len(shape) > 1) + _TILED.get(
        len(shape), []
    )
    formats += [(Format.FRACTAL_Z_C04, None)] * (len(shape) == 4 and shape[1] <= 4)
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


@dataclass
class _Trial:
    criterion: str
    checks_left: int

    def may_check(self) -> bool:
        self.checks_left -= 1
        return self.checks_left >= 0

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
            if self.checks_left <= 0:
                return
            for name, recipe in truths:
                if name == read_as and actual.values.shape == shape:
                    continue
                if self._holds(buffer, known, recipe, expected, probes, cut=actual.values.shape == shape):
                    cause = f"this is {name}, read as {read_as}"
                    if name == read_as:
                        cause = (
                            f"the values agree in order, but the shapes are {actual.values.shape} and {shape}"
                        )
                    elif known is not None and recipe is plain.recipe:  # the data cannot tell these two apart
                        cause += f"; or the other side is {read_as}, read as {name}"
                    yield cause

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
        if not self.may_check():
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
        probes = _probes(expected.shape or (1,))
        actual, expected = np.atleast_1d(actual, expected)
        for side, bits, values in (("this", actual, expected), ("the expected side", expected, actual)):
            if bits.dtype.kind in "bc" or values.dtype.kind == "c":
                continue
            alike = [name for name in NAMES if bit_width(TypeName(name)) == bit_width(bits.dtype)]
            for other in (
                parse_dtype(name) for name in alike if name not in (bits.dtype.name, "bool", "complex64")
            ):
                if _roughly_equal(bits[probes].view(other), values[probes]).mean() > 0.9:
                    stored = (values if other.isbuiltin == 1 else values.astype(np.float64)).astype(other)
                    # Small integers read as floats are all but zero, and zeros are zeros in any type.
                    if stored.any() and self.judge(bits.view(other), stored).passed:
                        yield f"{side} is {other}, read as {bits.dtype}"
        if actual.itemsize in (2, 4, 8) and actual.dtype.kind != "c":
            swapped = actual.view(f"u{actual.itemsize}").byteswap().view(actual.dtype)
            if (
                _roughly_equal(swapped[probes], expected[probes]).all()
                and self.judge(swapped, expected).passed
            ):
                yield "this is in the other byte order"

    def shifts(self, actual: np.ndarray, expected: np.ndarray) -> Iterator[str]:
        """The values are displaced along an axis, or along memory."""
        beyond = self.judge(actual, expected).beyond.reshape(actual.shape)
        lines = [(f"along axis {axis}", axis) for axis in range(actual.ndim)] * (actual.ndim > 1)
        for where, axis in [*lines, ("in memory", None)]:
            a, e, bad = (
                x.ravel() if axis is None else np.moveaxis(x, axis, 0) for x in (actual, expected, beyond)
            )
            for shift in _likely_shifts(a, e, bad):
                there, home = (slice(max(k, 0), len(a) + min(k, 0)) for k in (shift, -shift))
                # The shift must be what mends the overlap: constant data agrees with any shift of itself.
                mended = min(bad[home].sum(), bad[there].sum())
                if mended >= max(8, bad.sum() / 4) and self.judge(a[there], e[home]).passed:
                    direction = "later" if shift > 0 else "earlier"
                    yield f"this is shifted by {abs(shift)} {where}: values come {direction} than expected"


def _likely_shifts(actual: np.ndarray, expected: np.ndarray, bad: np.ndarray) -> list[int]:
    """The few shifts of axis 0 that bring a sample of the mismatches nearest to their expected values."""
    reach, places = min(len(actual) // 2, _LONGEST_SHIFT), np.flatnonzero(bad)
    shifts = np.arange(1, reach + 1).repeat(2) * np.tile([1, -1], reach)
    distance, count = np.zeros((2, shifts.size))
    sample = np.random.default_rng(0).choice(places, min(places.size, 2 * _PROBES), replace=False)
    for first, *rest in zip(*np.unravel_index(sample, bad.shape), strict=True):
        there = first + shifts
        inside = (there >= 0) & (there < len(actual))
        found = actual[(slice(None), *rest)][there[inside]].real.astype(np.float64)
        distance[inside] += np.nan_to_num(np.abs(found - float(expected[(first, *rest)].real)), posinf=0)
        count += inside
    return shifts[np.argsort(np.where(count >= 4, distance / count, np.inf), kind="stable")[:3]].tolist()


def _roughly_equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.isclose(a.astype(np.complex128), b.astype(np.complex128), rtol=0.15, atol=2e-3, equal_nan=True)
