"""Choosing a few capacities for a data set."""

from collections.abc import Iterable

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, to_numpy
from jaxnpu._src.base.shapes import as_int, ceil_div

_MAX_CANDIDATES = 1024  # the search takes time and memory by the square of their number


def choose_capacities(batches: Iterable[ArrayLike], count: int = 4, *, steps: int = 1) -> tuple[int, ...]:
    """At most `count` capacities, ascending, that leave the fewest spare rows over all batches.

    Give each batch the smallest that holds it. Each capacity costs one compilation.

    Args:
      batches: the lengths of each batch, or their sum.
      count: the most capacities to choose.
      steps: the padded length T. A layer runs whole lanes of T steps, so capacities are multiples of it.

    Returns:
      The capacities. The last holds every batch.

    Raises:
      ValueError: if there are no batches.

    >>> npu.rnn.choose_capacities([[3, 4], [5, 3], [20, 19], [20, 20], [9]], 2)
    (9, 40)
    """
    count = as_int(count, "count", at_least=1)
    steps = as_int(steps, "steps", at_least=1)
    totals = [as_int(to_numpy(batch).sum(), "the tokens of a batch", at_least=0) for batch in batches]
    if not totals:
        raise ValueError("batches is empty, so there is nothing to fit capacities to")
    # Each batch needs whole lanes, and at least one even if its sequences are empty.
    needs = np.sort([ceil_div(max(total, 1), steps) * steps for total in totals])
    return _cheapest_capacities(needs, count)


def _candidates(needs: np.ndarray) -> np.ndarray:
    """Returns the distinct needs, ascending. Too many are thinned from the top, so that the largest stays."""
    descending = np.unique(needs)[::-1]
    stride = ceil_div(descending.size, _MAX_CANDIDATES)
    return descending[::stride][::-1]


def _cheapest_capacities(needs: np.ndarray, count: int) -> tuple[int, ...]:
    """Chooses the capacities that give all batches the fewest rows. `needs` are their least rows, ascending.

    This is dynamic programming over the candidates. `cost[j]` is the fewest rows for all batches that fit
    candidate j, when j is the largest capacity. It starts with one capacity, and each round allows one more:
    j then follows the best i below it, and serves only the batches that do not fit i.
    """
    candidates = _candidates(needs)
    fitting = np.searchsorted(needs, candidates, side="right")  # how many batches fit each candidate
    rows = candidates.astype(float)
    # added[i, j] is the rows of the batches that fit j but not i. With i = j, a round adds no capacity.
    added = np.where(candidates[:, None] <= candidates, (fitting - fitting[:, None]) * rows, np.inf)

    cost = fitting * rows
    best_below = []  # for each round, the best i for each j
    for _ in range(min(count, candidates.size) - 1):
        options = cost[:, None] + added
        cost = options.min(axis=0)
        best_below.append(options.argmin(axis=0))

    chosen = [candidates.size - 1]  # the largest, which every batch fits
    for below in reversed(best_below):
        chosen.append(below[chosen[-1]])
    return tuple(np.unique(candidates[chosen]).tolist())
