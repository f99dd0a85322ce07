"""The explanation that a block of the output is a copy of another, as from a buffer that was not refilled.

Wherever the two blocks lie, each wrong value has its twin at the same distance in memory. That also holds if
many blocks repeat the first, since each is then a copy of the one before. So the search starts from every
distance, and each sampled value strikes out those at which it has no twin.

>>> expected = np.random.default_rng(0).standard_normal((6, 8))
>>> npu.compare(expected[[0, 1, 2, 3, 2, 3]], expected).diagnosis
'part of this is a copy: the values from (4, 0) on repeat those from (2, 0) on; 16 of the 16 mismatches...'
"""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import Fault, proved
from jaxnpu._src.accuracy.arithmetic.parts import parts_of
from jaxnpu._src.accuracy.arithmetic.scope import Index, Scope
from jaxnpu._src.accuracy.errors import chunks, widened
from jaxnpu._src.accuracy.report import Diagnosis
from jaxnpu._src.base.shapes import ravel, unravel

_SAMPLED = 32  # wrong values, that must all have a twin
_DISTANCES_TRIED = 4


def copies(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the places from which the wrong values were copied."""
    flat = scope.actual.ravel()
    distances = itertools.islice(_likely_distances(scope, flat), _DISTANCES_TRIED)
    for found in proved(scope, (_copy(scope, flat, distance) for distance in distances)):
        part = next(parts_of(scope), None)
        yield Diagnosis("repeat", f"{found.text}; {part.text}") if part else found


def _likely_distances(scope: Scope, flat: np.ndarray) -> Iterator[int]:
    """Yields the distances in memory at which the sampled wrong values have twins, backward ones first."""
    at, values, _ = scope.witnesses
    is_finite = np.isfinite(values)
    positions = np.ravel_multi_index(at, scope.actual.shape)[is_finite][:_SAMPLED]
    values = values[is_finite][:_SAMPLED]
    tolerances = 2 * scope.allowance(np.abs(values), scope.typical_actual)  # each twin has its own rounding
    if values.size == 0 or (np.abs(values - values[0]) <= tolerances).all():
        return  # one value is a fill, and no copy
    rarest_first = np.argsort(-np.abs(values - values.mean()))

    # Every wrong value needs a twin inside the array. So scattered errors leave next to nothing to search.
    span = scope.wrong_span
    for direction, room in ((-1, span.start), (1, flat.size - span.stop)):
        for chunk in chunks(room):
            distances = direction * (1 + np.arange(*chunk.indices(room)))
            for witness in rarest_first:
                twins = widened(flat.take(positions[witness] + distances))
                distances = distances[np.abs(twins - values[witness]) <= tolerances[witness]]
                if distances.size == 0:
                    break
            yield from distances.tolist()


def _copy(scope: Scope, flat: np.ndarray, distance: int) -> Fault:
    shape = scope.actual.shape

    def source(at: Index) -> np.ndarray:
        is_wrong = scope.wrong[at]
        if not is_wrong.any():
            return np.asarray(scope.actual[at])
        index = at
        if isinstance(at[0], slice):
            index = np.ix_(*(np.arange(*part.indices(size)) for part, size in zip(at, shape, strict=True)))
        twins = flat.take(ravel(index, shape) + distance, mode="clip")
        return np.where(is_wrong, twins, scope.actual[at])

    first = scope.wrong_span.start
    copy, original = unravel(first, shape), unravel(first + distance, shape)
    text = f"part of {scope.name} is a copy: the values from {copy} on repeat those from {original} on"
    # The distance was chosen among many, which one or two values could fit by luck.
    return Fault(Diagnosis("repeat", text), source=source, fitted=2)
