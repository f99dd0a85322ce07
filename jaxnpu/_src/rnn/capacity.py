"""Choosing a few capacities for a data set."""

from collections.abc import Iterable

import numpy as np

from jaxnpu._src.base.arrays import ArrayLike, to_numpy
from jaxnpu._src.base.shapes import as_int, ceil_div

_MAX_CANDIDATES = 1024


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
    count, steps = as_int(count, "count", at_least=1), as_int(steps, "steps", at_least=1)
    totals = np.array(
        [as_int(to_numpy(batch).sum(), "the tokens of a batch", at_least=0) for batch in batches]
    )
    if totals.size == 0:
        raise ValueError("batches is empty, so there is nothing to fit capacities to")
    totals = np.maximum(totals, 1)  # a batch of empty sequences still needs a capacity
    totals = np.sort(-(-totals // steps) * steps)
    sizes = np.unique(totals)
    sizes = sizes[::-1][:: ceil_div(sizes.size, _MAX_CANDIDATES)][::-1]
    served = np.searchsorted(totals, sizes, side="right")
    # best[j] is the fewest rows for the batches up to sizes[j], when that is the largest capacity.
    added = np.where(sizes[:, None] <= sizes, (served - served[:, None]) * sizes.astype(float), np.inf)
    best, previous = served * sizes.astype(float), []
    for _ in range(min(count, sizes.size) - 1):
        options = best[:, None] + added
        best = options.min(axis=0)
        previous.append(options.argmin(axis=0))
    chosen = [sizes.size - 1]
    for choice in reversed(previous):
        chosen.append(choice[chosen[-1]])
    return tuple(np.unique(sizes[chosen]).tolist())
