"""The explanation that an axis is in another order: reversed, or with halves and pairs confused.

A rotary embedding or a gated activation pairs element i with i + n/2, or else 2i with 2i + 1. Here the
golden has the halves 0, 10, ... and 50, 60, ..., and the output takes from each in turn:

>>> expected = np.arange(0.0, 100, 10)
>>> npu.compare(expected[[0, 5, 1, 6, 2, 7, 3, 8, 4, 9]], expected).diagnosis
'this is interleaved along axis 0, where two halves are expected'
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxnpu._src.accuracy.arithmetic.fault import Fault, proved
from jaxnpu._src.accuracy.arithmetic.scope import Index, Scope
from jaxnpu._src.accuracy.report import Diagnosis

_GROUPS = (2, 4, 8, 16, 32, 64, 128, 256)  # into which the last axis may be cut, as into heads or tiles


class _Order(NamedTuple):
    """Another order of n elements.

    Attributes:
      text: how a diagnosis says it, with a place for the axis.
      source: gives the golden's index for each index of the output, and n.
      needs_halves: whether n must be even, and more than 2.
    """

    text: str
    source: Callable[[np.ndarray, int], np.ndarray]
    needs_halves: bool


_ORDERS = (
    _Order("reversed along {}", lambda i, n: n - 1 - i, needs_halves=False),
    _Order(
        "interleaved along {}, where two halves are expected",
        lambda i, n: i // 2 + i % 2 * (n // 2),
        needs_halves=True,
    ),
    _Order(
        "in two halves along {}, where interleaved values are expected",
        lambda i, n: i % (n // 2) * 2 + i // (n // 2),
        needs_halves=True,
    ),
)


def orders(scope: Scope) -> Iterator[Diagnosis]:
    """Yields the orders in which the output has the expected values."""
    if scope.is_box:
        yield from proved(scope, _guesses(scope))


def _guesses(scope: Scope) -> Iterator[Fault]:
    shape = scope.actual.shape
    last = len(shape) - 1
    runs = [(axis, size) for axis, size in enumerate(shape) if size > 1]
    runs += [(last, group) for group in _GROUPS if group < shape[last] and shape[last] % group == 0]
    for axis, group in runs:
        where = f"axis {axis}" if group == shape[axis] else f"axis {axis} in groups of {group}"
        for order in _ORDERS:
            if not order.needs_halves or (group % 2 == 0 and group > 2):
                diagnosis = Diagnosis("order", f"{scope.name} is {order.text.format(where)}")
                yield Fault(
                    diagnosis, source=functools.partial(_reordered, scope.expected, order, axis, group)
                )
    if last > 0 and min(shape[-2:]) > 1:  # as a convolution's kernel is, beside a correlation's
        diagnosis = Diagnosis("order", f"{scope.name} is reversed along axes {last - 1} and {last}")
        yield Fault(diagnosis, source=lambda at: scope.expected[..., ::-1, ::-1][at])


def _reordered(golden: np.ndarray, order: _Order, axis: int, group: int, at: Index) -> np.ndarray:
    """Reads the golden at an index, as if each `group` elements along an axis were in another order."""
    indices = at[axis]
    if isinstance(indices, slice):
        indices = np.arange(*indices.indices(golden.shape[axis]))
    in_group = indices % group
    sources = indices - in_group + order.source(in_group, group)
    return np.asarray(golden[(*at[:axis], sources, *at[axis + 1 :])])
