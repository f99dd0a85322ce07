"""What `sparse_mode` and `atten_mask` hide.

The card trusts the caller that the two agree, and skips tiles by the mode. Where they disagree, its result
depends on the size of its tiles. So a known mask that disagrees is refused.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.ops.checks import known
from jaxnpu._src.ops.flash.problem import Band

# The values of `sparse_mode`.
DEFAULT_MASK = 0
ALL_MASK = 1
CAUSAL_FROM_START = 2
CAUSAL_FROM_END = 3
BAND = 4
PREFIX = 5
BY_RULE = (CAUSAL_FROM_START, CAUSAL_FROM_END, BAND)  # their mask is a fixed triangle

UNLIMITED = 2**31 - 1  # the default reach
TRIANGLE = (2048, 2048)  # the shape of that mask
_FEWEST_CHECKED_ROWS = 16
_FAR = 2**30  # tokens. No sequence is as long, and the sum of this and a length fits 32 bits


class Reach(NamedTuple):
    """How many keys before and after its own place a query sees, by an operator's arguments."""

    before: int
    after: int


class Hiding(NamedTuple):
    """The fields of `Rules` that say which keys are hidden."""

    band: Band = Band()
    mask: AnyArray | None = None


def by_rule(mask: AnyArray, sparse_mode: int, reach: Reach, queries: int) -> Hiding:
    """For a mode whose mask, of the shape `TRIANGLE`, only stands for a rule."""
    _check_triangle(mask, sparse_mode, queries)
    if sparse_mode == BAND:
        return Hiding(_band(reach, from_end=True))
    return Hiding(Band(after=0, from_end=sparse_mode == CAUSAL_FROM_END))


def by_mask(mask: AnyArray, sparse_mode: int, reach: Reach, queries: int | None, keys: int | None) -> Hiding:
    """For a mode that reads a mask of four axes. `queries` and `keys` are the most that a sequence has."""
    if sparse_mode != DEFAULT_MASK:
        return Hiding(mask=mask)
    band = _band(reach, from_end=False)
    known_mask = known(mask)
    if known_mask is not None:
        _check_hidden_outside(known_mask[..., :queries, :keys], reach)
    return Hiding(band, mask)


def check_prefix(mask: AnyArray, prefix: AnyArray) -> None:
    """In mode 5, a query may see the first `prefix[b]` keys, and those that mode 3 shows it."""
    known_mask = known(mask)
    lengths = known(prefix)
    if known_mask is None or lengths is None:
        return
    queries, keys = mask.shape[-2:]
    is_later = ~np.tri(queries, keys, keys - queries, dtype=bool)
    for own_mask, length in zip(known_mask, lengths, strict=False):
        if not own_mask[:, :, length:].all(where=is_later[:, length:]):
            raise ValueError(
                f"atten_mask shows a query some later key beyond a prefix of {length}, so the card's result "
                "is undefined; hide those keys, or pass sparse_mode=1"
            )


def rows_to_check(queries: int) -> int:
    """How many rows of a mask of the shape `TRIANGLE` are compared with the rule that it stands for."""
    size, _ = TRIANGLE
    return min(max(queries, _FEWEST_CHECKED_ROWS), size)


def _band(reach: Reach, *, from_end: bool) -> Band:
    if reach.before + reach.after < 0:
        raise ValueError(
            f"a band of {reach.before} keys before a query and {reach.after} after it has no key"
        )
    before = None if reach.before >= _FAR else max(reach.before, -_FAR)
    after = None if reach.after >= _FAR else max(reach.after, -_FAR)
    return Band(before, after, from_end)


def _check_hidden_outside(mask: np.ndarray, reach: Reach) -> None:
    queries, keys = mask.shape[-2:]
    if not mask.size or (reach.before >= queries - 1 and reach.after >= keys - 1):
        return
    distances = np.arange(1 - queries, keys)
    is_outside = _by_distance((distances < -reach.before) | (distances > reach.after), keys)
    if not mask.all(where=is_outside):
        raise ValueError(
            f"atten_mask shows keys outside the band of {reach.before} before a query and {reach.after} "
            "after it, so the card's result is undefined; widen the band, or pass sparse_mode=1"
        )


def _check_triangle(mask: AnyArray, sparse_mode: int, queries: int) -> None:
    """Reads about as many rows as there are queries, since the whole would cost more than a short call."""
    known_mask = known(mask)
    if known_mask is None:
        return
    size, _ = TRIANGLE
    rows = rows_to_check(queries)
    matrix = known_mask[(0,) * (mask.ndim - 2)]
    if ((matrix[:rows] != 0) ^ _triangle()[:rows]).any() or matrix[-1].any():
        raise ValueError(
            f"with sparse_mode={sparse_mode}, atten_mask must be set just above its diagonal, as by "
            f"triu(ones({size}, {size}), 1); the card's result is undefined for another"
        )


@functools.cache
def _triangle() -> np.ndarray:
    rows, columns = TRIANGLE
    return _by_distance(np.arange(1 - rows, columns) > 0, columns)


def _by_distance(flags: np.ndarray, keys: int) -> np.ndarray:
    """A [queries, keys] view of one flag for each distance from query to key, from the most negative on."""
    return sliding_window_view(flags, keys)[::-1]
