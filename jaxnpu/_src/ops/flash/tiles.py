"""Attention and its gradients, one tile of scores at a time, for NumPy and JAX alike.

A tile is a span of one sequence's queries against a span of its keys, for all heads. Only the tiles that the
band touches are visited. The softmax is the running one of FlashAttention (Dao and others, 2022).

Inside a tile, the G query heads that share a key head are taken as G times as many rows, so no key is
repeated: queries are [Nkv, G * rows, D], and scores are [Nkv, G * rows, columns].
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.ops.flash.layouts import Operand, Place, Sizes
from jaxnpu._src.ops.flash.problem import LOWEST, Attended, Inputs, Rules, Span
from jaxnpu._src.ops.primitives import widened

Carry = TypeVar("Carry")


class Steps(Protocol):
    """What NumPy and JAX do differently. `host.py` and `xla.py` each have one, for one call.

    Attributes:
      xp: `numpy` or `jax.numpy`.
      rows, columns: the most queries and keys of a tile.
    """

    xp: Any
    rows: int
    columns: int

    def loop(self, count: AnyArray, body: Callable[[AnyArray, Carry], Carry], carry: Carry) -> Carry:
        """The carry after `body` has had each number below `count`."""

    def span(self, sequence: AnyArray, start: AnyArray, size: int, end: AnyArray) -> Span:
        """`size` tokens from `start`, of which only those before `end` exist."""

    def read(self, operand: Operand, place: Place) -> AnyArray:
        """The same as `operand.read(place)`."""

    def added(self, operand: Operand, place: Place, tile: AnyArray) -> Operand:
        """The operand with an [N, tokens, D] tile added at a place. The one that was given is used up."""

    def products(self, x: AnyArray, y: AnyArray) -> AnyArray:
        """`x @ y.mT`: the product of each row of `x` with each row of `y`."""

    def window(self, x: AnyArray, rows: Span, columns: Span) -> AnyArray:
        """A tile's part of a mask or a bias, as [N or 1, rows or 1, columns]."""

    def added_to_window(self, x: AnyArray, rows: Span, columns: Span, tile: AnyArray) -> AnyArray:
        """The gradient of a bias, with that of a tile's [N, rows, columns] scores added."""

    def hide(self, scores: AnyArray, is_shown: AnyArray) -> AnyArray:
        """The scores, with minus infinity for those that are not shown."""

    def kept(self, rows: Span, columns: Span) -> AnyArray:
        """Whether dropout keeps each of a tile's [N, rows, columns] weights."""


class Cotangents(NamedTuple):
    """The gradients of a loss by `Attended`'s `out`, and by its `total` if that was used."""

    out: Operand
    total: Operand | None = None


class _Softmax(NamedTuple):
    """What the keys so far give for a span of queries. Each is [Nkv, G * rows, 1 or Dv]."""

    largest: AnyArray
    total: AnyArray
    weighted: AnyArray


class Tiles:
    """The forward and backward passes of one call."""

    def __init__(self, inputs: Inputs, rules: Rules, steps: Steps) -> None:
        self._inputs = inputs
        self._rules = rules
        self._steps = steps
        self._xp = steps.xp
        self._heads = inputs.query[0].sizes.heads
        self._key_heads = inputs.value.sizes.heads

    def forward(self) -> Attended:
        sizes = self._inputs.query[0].sizes
        row_layout = "BNSD" if self._rules.queries.starts is None else "TND"
        results = Attended(
            self._zeros(self._rules.out_layout, sizes._replace(width=self._inputs.value.sizes.width)),
            self._zeros(row_layout, sizes._replace(width=1)),
            self._zeros(row_layout, sizes._replace(width=1)),
        )
        return self._over_queries(self._attend, results)

    def backward(self, attended: Attended, cotangents: Cotangents) -> Inputs:
        """The inputs' gradients in float32. The weights are worked out again from `attended` alone."""
        inputs = self._inputs
        gradients = Inputs(
            tuple(self._zeros(part.layout, part.sizes) for part in inputs.query),
            tuple(self._zeros(part.layout, part.sizes) for part in inputs.key),
            self._zeros(inputs.value.layout, inputs.value.sizes),
            None if inputs.bias is None else self._xp.zeros(inputs.bias.shape, np.float32),
            None if inputs.sink is None else self._xp.zeros(inputs.sink.shape, np.float32),
        )

        def of_rows(rows: Span, gradients: Inputs) -> Inputs:
            return self._pull_back(rows, gradients, attended, cotangents)

        return self._over_queries(of_rows, gradients)

    def _attend(self, rows: Span, results: Attended) -> Attended:
        """Adds the results of a span of queries."""
        xp = self._xp
        place = self._rules.queries.locate(rows)
        queries = self._scaled_queries(place)

        def step(columns: Span, so_far: _Softmax) -> _Softmax:
            key_place = self._rules.keys.locate(columns)
            keys = [self._steps.read(part, key_place) for part in self._inputs.key]
            scores = self._scores(queries, keys, rows, columns)
            largest = xp.maximum(so_far.largest, scores.max(axis=-1, keepdims=True))
            scores -= largest
            weights = xp.exp(scores)
            shrink = xp.exp(so_far.largest - largest)
            total = shrink * so_far.total + weights.sum(axis=-1, keepdims=True)
            if self._rules.dropout:
                weights *= self._dropout_factors(rows, columns)
            weighted = shrink * so_far.weighted + weights @ self._steps.read(self._inputs.value, key_place)
            return _Softmax(largest, total, weighted)

        softmax = self._over_keys(rows, step, self._before_any_key(rows))
        out = softmax.weighted / self._divisor(softmax.total)
        return Attended(
            self._steps.added(results.out, place, self._by_head(out)),
            self._steps.added(results.largest, place, self._by_head(softmax.largest)),
            self._steps.added(results.total, place, self._by_head(softmax.total)),
        )

    def _pull_back(self, rows: Span, gradients: Inputs, attended: Attended, cotangents: Cotangents) -> Inputs:
        """Adds the gradients that come through a span of queries."""
        xp = self._xp
        steps = self._steps
        place = self._rules.queries.locate(rows)
        queries = self._scaled_queries(place)
        out, largest, total = (self._grouped(self._steps.read(part, place)) for part in attended)
        out_gradient = self._grouped(self._steps.read(cotangents.out, place))
        inverse_total = 1 / self._divisor(total)
        # A score's gradient is its weight times how far that weight's gradient is above this.
        baseline = (out_gradient * out).sum(axis=-1, keepdims=True)
        if cotangents.total is not None:
            baseline -= self._grouped(self._steps.read(cotangents.total, place)) * total

        def step(columns: Span, carry: tuple[Inputs, list[AnyArray]]) -> tuple[Inputs, list[AnyArray]]:
            gradients, query_sums = carry
            key_place = self._rules.keys.locate(columns)
            keys = [self._steps.read(part, key_place) for part in self._inputs.key]
            weights = xp.exp(self._scores(queries, keys, rows, columns) - largest) * inverse_total
            kept_weights = weights
            weight_gradient = steps.products(out_gradient, steps.read(self._inputs.value, key_place))
            if self._rules.dropout:
                factors = self._dropout_factors(rows, columns)
                kept_weights = weights * factors
                weight_gradient *= factors
            score_gradient = weights * (weight_gradient - baseline)

            query_sums = [part + score_gradient @ key for part, key in zip(query_sums, keys, strict=True)]
            key_gradients = tuple(
                steps.added(part, key_place, score_gradient.mT @ query)
                for part, query in zip(gradients.key, queries, strict=True)
            )
            value_gradient = steps.added(gradients.value, key_place, kept_weights.mT @ out_gradient)
            gradients = gradients._replace(key=key_gradients, value=value_gradient)
            if gradients.bias is not None:
                tile = self._by_head(score_gradient) * self._rules.scale
                gradients = gradients._replace(
                    bias=steps.added_to_window(gradients.bias, rows, columns, tile)
                )
            return gradients, query_sums

        no_sums = [xp.zeros(query.shape, np.float32) for query in queries]
        gradients, query_sums = self._over_keys(rows, step, (gradients, no_sums))
        query_gradients = tuple(
            steps.added(part, place, self._by_head(query_sum) * self._rules.scale)
            for part, query_sum in zip(gradients.query, query_sums, strict=True)
        )
        gradients = gradients._replace(query=query_gradients)
        if gradients.sink is None:
            return gradients
        # A row that has no softmax, such as one past the end, gives the sink no weight.
        sink_weights = xp.where(total > 0, xp.exp(self._sink_scores(rows) - largest) * inverse_total, 0)
        sink_gradient = self._by_head(-sink_weights * baseline).sum(axis=(1, 2))
        return gradients._replace(sink=gradients.sink + sink_gradient)

    def _over_queries(self, body: Callable[[Span, Carry], Carry], carry: Carry) -> Carry:
        """Gives `body` each span of each sequence's queries."""
        lengths = self._rules.queries.lengths
        operands = (self._inputs.query[0], self._inputs.value)
        pages = self._rules.keys.pages
        has_no_pages = pages is not None and pages.size == 0
        if len(lengths) == 0 or has_no_pages or any(0 in operand.sizes for operand in operands):
            return carry

        def of_sequence(sequence: AnyArray, carry: Carry) -> Carry:
            return self._over_spans(sequence, 0, lengths[sequence], self._steps.rows, body, carry)

        return self._steps.loop(len(lengths), of_sequence, carry)

    def _over_keys(self, rows: Span, body: Callable[[Span, Carry], Carry], carry: Carry) -> Carry:
        """Gives `body` each span of the keys that the band shows to any of these queries."""
        band = self._rules.band
        own_places = self._own_places(rows)
        start = 0
        end = self._rules.keys.lengths[rows.sequence]
        if band.before is not None:
            start = self._xp.maximum(start, own_places[0] - band.before)
        if band.after is not None:
            end = self._xp.minimum(end, own_places[-1] + band.after + 1)
        return self._over_spans(rows.sequence, start, end, self._steps.columns, body, carry)

    def _over_spans(
        self,
        sequence: AnyArray,
        start: AnyArray,
        end: AnyArray,
        size: int,
        body: Callable[[Span, Carry], Carry],
        carry: Carry,
    ) -> Carry:
        def of_span(number: AnyArray, carry: Carry) -> Carry:
            return body(self._steps.span(sequence, start + number * size, size, end), carry)

        return self._steps.loop((end - start + size - 1) // size, of_span, carry)

    def _own_places(self, rows: Span) -> AnyArray:
        """For each query, the key from which the band is counted."""
        if not self._rules.band.from_end:
            return rows.positions
        surplus = self._rules.keys.lengths[rows.sequence] - self._rules.queries.lengths[rows.sequence]
        return rows.positions + surplus

    def _scaled_queries(self, place: Place) -> list[AnyArray]:
        """Scaling the queries saves a pass over the scores."""
        return [
            self._grouped(self._steps.read(part, place) * self._rules.scale) for part in self._inputs.query
        ]

    def _scores(self, queries: list[AnyArray], keys: list[AnyArray], rows: Span, columns: Span) -> AnyArray:
        products = self._steps.products(queries[0], keys[0])
        for query, key in zip(queries[1:], keys[1:], strict=True):
            products += self._steps.products(query, key)
        scores = self._by_head(products)
        if self._inputs.bias is not None:
            scores += widened(self._steps.window(self._inputs.bias, rows, columns)) * self._rules.scale
        return self._grouped(self._steps.hide(scores, self._is_shown(rows, columns)))

    def _is_shown(self, rows: Span, columns: Span) -> AnyArray:
        """[N or 1, rows or 1, columns or 1] booleans."""
        band = self._rules.band
        own_places = self._own_places(rows)[None, :, None]
        key_places = columns.positions[None, None, :]
        is_shown = np.ones((1, 1, 1), bool)
        if band.before is not None:
            is_shown = is_shown & (key_places >= own_places - band.before)
        if band.after is not None:
            is_shown = is_shown & (key_places <= own_places + band.after)
        if self._rules.mask is not None:
            is_shown = is_shown & (self._steps.window(self._rules.mask, rows, columns) == 0)
        if rows.exists is not None and columns.exists is not None:
            is_shown = is_shown & rows.exists[None, :, None] & columns.exists[None, None, :]
        return is_shown

    def _before_any_key(self, rows: Span) -> _Softmax:
        xp = self._xp
        sink_scores = self._sink_scores(rows)
        # A finite start keeps the difference of two infinities out of a row that is hidden so far.
        largest = xp.maximum(sink_scores, LOWEST)
        weighted = xp.zeros((*largest.shape[:2], self._inputs.value.sizes.width), np.float32)
        return _Softmax(largest, xp.exp(sink_scores - largest), weighted)

    def _sink_scores(self, rows: Span) -> AnyArray:
        """[Nkv, G * rows, 1]. Minus infinity stands for no sink."""
        sink = self._inputs.sink
        scores = self._xp.full((self._heads, len(rows.positions), 1), -np.inf, np.float32)
        if sink is not None:
            scores = self._xp.broadcast_to(widened(sink)[:, None, None], scores.shape)
        return self._grouped(scores)

    def _dropout_factors(self, rows: Span, columns: Span) -> AnyArray:
        assert self._rules.dropout
        return self._grouped(self._steps.kept(rows, columns) * self._rules.dropout.factor)

    def _divisor(self, total: AnyArray) -> AnyArray:
        """A row that sees no key has a total of 0, and weights of 0 that must stay so."""
        return self._xp.where(total == 0, 1, total)

    def _grouped(self, x: AnyArray) -> AnyArray:
        """From [N, rows, width] to [Nkv, G * rows, width]."""
        return x.reshape(self._key_heads, -1, x.shape[-1])

    def _by_head(self, x: AnyArray) -> AnyArray:
        """From [Nkv, G * rows, width] to [N, rows, width]."""
        return x.reshape(self._heads, -1, x.shape[-1])

    def _zeros(self, layout: str, sizes: Sizes) -> Operand:
        return Operand(self._xp.zeros(sizes.in_layout(layout), np.float32), layout, sizes)
