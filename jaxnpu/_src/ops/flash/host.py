"""Runs the tiles in NumPy. Spans are cut to their sequence, and results are added in place."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxnpu._src.ops.flash import dropout
from jaxnpu._src.ops.flash.layouts import Operand, Place
from jaxnpu._src.ops.flash.problem import Attended, Inputs, Rules, Span
from jaxnpu._src.ops.flash.tiles import Carry, Cotangents, Tiles


def attend(inputs: Inputs, rules: Rules) -> Attended:
    return Tiles(inputs, rules, _HostSteps(inputs, rules)).forward()


def gradients(inputs: Inputs, rules: Rules, attended: Attended, cotangents: Cotangents) -> Inputs:
    return Tiles(inputs, rules, _HostSteps(inputs, rules)).backward(attended, cotangents)


class _HostSteps:
    """See `tiles.Steps`."""

    xp: Any = np
    rows = 128
    columns = 512

    def __init__(self, inputs: Inputs, rules: Rules) -> None:
        self._heads = inputs.query[0].sizes.heads
        self._rules = rules

    def loop(self, count: int, body: Callable[[int, Carry], Carry], carry: Carry) -> Carry:
        for number in range(count):
            carry = body(number, carry)
        return carry

    def span(self, sequence: int, start: int, size: int, end: int) -> Span:
        stop = min(start + size, end)
        return Span(sequence, np.arange(start, stop), slice(start, stop), exists=None)

    def read(self, operand: Operand, place: Place) -> np.ndarray:
        return operand.read(place)

    def added(self, operand: Operand, place: Place, tile: np.ndarray) -> Operand:
        operand.values[operand.index(place)] += operand.as_picked(place, tile)
        return operand

    def products(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return x @ y.mT

    def window(self, x: np.ndarray, rows: Span, columns: Span) -> np.ndarray:
        sequence = 0 if len(x) == 1 else rows.sequence
        row_index = slice(1) if x.shape[2] == 1 else rows.picks
        return x[sequence, :, row_index, columns.picks]

    def added_to_window(self, x: np.ndarray, rows: Span, columns: Span, tile: np.ndarray) -> np.ndarray:
        window = self.window(x, rows, columns)
        window += tile.sum(axis=1, keepdims=True) if x.shape[2] == 1 else tile
        return x

    def hide(self, scores: np.ndarray, is_shown: np.ndarray) -> np.ndarray:
        if not is_shown.all():
            np.copyto(scores, -np.inf, where=~is_shown)
        return scores

    def kept(self, rows: Span, columns: Span) -> np.ndarray:
        query_length = int(self._rules.queries.lengths[rows.sequence])
        key_length = int(self._rules.keys.lengths[rows.sequence])
        row_numbers = np.arange(self._heads)[:, None] * query_length + rows.positions
        numbers = self._first_numbers[rows.sequence] + row_numbers[..., None] * key_length + columns.positions
        assert self._rules.dropout
        return dropout.kept_on_host(self._rules.dropout, numbers)

    @functools.cached_property
    def _first_numbers(self) -> np.ndarray:
        """The number of each sequence's first weight."""
        counts = self._heads * self._rules.queries.lengths.astype(np.int64) * self._rules.keys.lengths
        return np.cumsum(counts) - counts
