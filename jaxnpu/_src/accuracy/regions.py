"""Where the mismatches gather, said only if chance would hardly have put them there."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.proof import FEWEST_MISMATCHES
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.formats.table import TILE_ROWS

_CHANCE = 1e-5
_SHARE = 0.9  # of the mismatches, that must lie in what is named
_WIDEST = 0.75  # of the array

Box = tuple[slice, ...]


class _Region(NamedTuple):
    name: str
    box: Box
    rivals: int  # how many regions of its kind there are to choose from
    has_own_name: bool = True  # a row, a tile or a tail block, and not just any box


class _Finding(NamedTuple):
    """What might be said: `errors` mismatches lie in `size` elements."""

    name: str
    size: int
    errors: int
    rivals: int
    slack: float = 0


def name_regions(beyond: np.ndarray, c0: int, what: str = "mismatches") -> Diagnosis | None:
    """The region that fits the mismatches most tightly, or two where one fits them badly."""
    total = _count(beyond)
    if total == 0 or beyond.ndim == 0:
        return None

    def misfit(finding: _Finding) -> float:
        return finding.size - finding.errors + total - finding.errors + finding.slack

    def convincing(findings: Iterator[_Finding]) -> list[_Finding]:
        return [each for each in findings if _beats_chance(each, total, beyond.size)]

    findings = convincing(_singles(beyond, c0))
    if total <= _WIDEST * beyond.size and not any(
        total - each.errors < FEWEST_MISMATCHES and each.size - each.errors <= total / 20 for each in findings
    ):
        findings += convincing(_pairs(beyond, c0))
    best = min(findings, key=misfit, default=None)
    return best and Diagnosis("region", f"{best.errors} of the {total} {what} lie in {best.name}")


def _beats_chance(finding: _Finding, total: int, elements: int) -> bool:
    """By an upper bound on the chance that so many scattered errors fall in some such region."""
    _, size, errors, rivals, _ = finding
    ways = _log_comb(total, errors) + _log_comb(size, errors) - _log_comb(elements, errors)
    return errors >= _SHARE * total and math.log(rivals) + ways < math.log(_CHANCE)


def _log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _slack(size: int) -> float:
    """What a mere box must gain over a row or a tile, whose end may be right by coincidence."""
    return 2 + size / 25


def _finding(region: _Region, beyond: np.ndarray) -> _Finding:
    part = beyond[region.box]
    slack = 0 if region.has_own_name else _slack(part.size)
    return _Finding(region.name, part.size, _count(part), region.rivals, slack)


def _singles(beyond: np.ndarray, c0: int) -> Iterator[_Finding]:
    yield from (_finding(region, beyond) for region in _named(beyond, c0))
    yield from _tail_of_memory(beyond)
    box = _finding(_bounds(beyond), beyond)
    if box.size <= beyond.size / 2 or box.size <= min(2 * box.errors, _WIDEST * beyond.size):
        yield box


def _tail_of_memory(beyond: np.ndarray) -> Iterator[_Finding]:
    total, flat = _count(beyond), beyond.ravel()
    first = int(flat.argmax())
    size, name = flat.size - first, f"the tail, from flat element {first} on"
    if beyond.ndim == 2 and first % beyond.shape[1] == 0:
        if len(beyond) % TILE_ROWS == 0:
            return  # whole rows of an aligned axis, which has no tail
        name += ": " + _span(beyond.ndim, 0, first // beyond.shape[1], len(beyond))
    if flat[flat.size - 1 - size // 20 :].any() and size <= min(2 * total, _WIDEST * flat.size):
        yield _Finding(name, size, total, flat.size, _slack(size))


def _pairs(beyond: np.ndarray, c0: int) -> Iterator[_Finding]:
    """A region that is mostly wrong, with the best such region for the mismatches outside it."""

    def is_dense(region: _Region) -> bool:
        return _count(beyond[region.box]) >= max(FEWEST_MISMATCHES, beyond[region.box].size / 2)

    for first in filter(is_dense, [*_named(beyond, c0), *_parts(beyond)]):
        rest = beyond.copy()
        rest[first.box] = False
        for second in filter(is_dense, [*_named(rest, c0), _bounds(rest)] if rest.any() else []):
            union = np.zeros_like(beyond)
            union[first.box] = union[second.box] = True
            size, (a, b) = _count(union), (_finding(first, beyond), _finding(second, beyond))
            if _count(rest[second.box]) >= FEWEST_MISMATCHES and size <= _WIDEST * beyond.size:
                errors, slack = _count(beyond & union), a.slack + b.slack + _slack(min(a.size, b.size))
                yield _Finding(f"{a.name}, and in {b.name}", size, errors, a.rivals * b.rivals, slack)


def _parts(beyond: np.ndarray) -> Iterator[_Region]:
    """On each axis, the box of the mismatches before the widest gap, and that of the worst indices."""
    for axis in range(beyond.ndim):
        counts = _counts(beyond, axis)
        wrong, worst = np.flatnonzero(counts), np.flatnonzero(counts >= _SHARE * counts.max())
        spans = [(worst[0], worst[-1] + 1)]
        spans += [(0, wrong[np.diff(wrong).argmax()] + 1)] if wrong.size > 1 else []
        for start, stop in spans:
            part, along = np.zeros_like(beyond), _along(axis, start, stop)
            part[along] = beyond[along]
            yield _bounds(part)


def _count(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


def _counts(beyond: np.ndarray, axis: int) -> np.ndarray:
    """In the narrowest type that holds them, which NumPy adds fastest."""
    others = tuple(other for other in range(beyond.ndim) if other != axis)
    return beyond.view(np.uint8).sum(others, np.min_scalar_type(beyond.size // beyond.shape[axis]))


def _along(axis: int, start: int, stop: int) -> Box:
    return (*[slice(None)] * axis, slice(start, stop))


def _span(rank: int, axis: int, start: int, stop: int) -> str:
    one, many = {rank - 2: ("row", "rows"), rank - 1: ("column", "columns")}.get(axis, ("index", "indices"))
    name = f"{one} {start}" if stop == start + 1 else f"{many} {start} to {stop - 1}"
    return name if axis >= rank - 2 else f"{name} of axis {axis}"


def _bounds(beyond: np.ndarray) -> _Region:
    """The smallest box that holds every mismatch."""
    wrong = [np.flatnonzero(_counts(beyond, axis)) for axis in range(beyond.ndim)]
    box = tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in wrong)
    spans = [
        _span(beyond.ndim, axis, part.start, part.stop)
        for axis, part in enumerate(box)
        if beyond.ndim > 1 and part.stop - part.start < beyond.shape[axis]
    ]
    name = f"the box [{', '.join(f'{part.start}:{part.stop}' for part in box)}]"
    return _Region(", ".join([*spans, name]), box, beyond.size**2, has_own_name=False)


def tile_counts(beyond: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The mismatches in each tile of the last two axes."""
    counts = beyond.view(np.uint8)
    for axis, step, dtype in ((-1, columns, np.min_scalar_type(columns)), (-2, rows, np.dtype(np.int64))):
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], step), axis=axis, dtype=dtype)
    return counts


def _named(beyond: np.ndarray, c0: int) -> Iterator[_Region]:
    """The worst row, column, index and tile, and the tail blocks."""
    if (rank := beyond.ndim) == 1:
        return
    *batch, rows, columns = beyond.shape

    def worst(counts: np.ndarray) -> list[int]:
        return [int(i) for i in np.unravel_index(counts.argmax(), counts.shape)]

    for axis, size in enumerate(beyond.shape):
        (at,) = worst(_counts(beyond, axis))
        yield _Region(_span(rank, axis, at, at + 1), _along(axis, at, at + 1), size)
    if batch:
        index = worst(beyond.sum(axis=-1))
        box = tuple(slice(i, i + 1) for i in index)
        yield _Region(f"row {index[-1]} of matrix {index[:-1]}", box, beyond.size // columns)
    counts = tile_counts(beyond, TILE_ROWS, c0)
    *matrix, down, across = worst(counts)
    top, left = down * TILE_ROWS, across * c0
    bottom, right = min(top + TILE_ROWS, rows), min(left + c0, columns)
    name = f"one tile: rows {top} to {bottom - 1}, columns {left} to {right - 1}"
    box = (*(slice(i, i + 1) for i in matrix), slice(top, bottom), slice(left, right))
    yield _Region(name + (f" of matrix {matrix}" if batch else ""), box, counts.size)
    tails = [(rank - 1, c0, "columns"), (rank - 2, TILE_ROWS, "rows")]
    for axis, block, what in tails + [(1, c0, "channels")] * (rank in (4, 5)):
        size = beyond.shape[axis]
        if 0 < (start := size // block * block) < size:
            yield _Region(f"the tail block: {what} {start} to {size - 1}", _along(axis, start, size), 1)
