"""One call of attention, as the core takes it once an operator has checked its arguments."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.ops.flash.layouts import STATIC, Operand, Place

LOWEST = np.finfo(np.float32).min  # the largest score of a row that sees no key


class Span(NamedTuple):
    """Consecutive tokens of one sequence.

    Attributes:
      sequence: its number in the batch.
      positions: [tokens], counted from the sequence's start.
      picks: the same as an index: a slice where that is possible.
      exists: [tokens] booleans, if the last few may be past the end. XLA's spans all have one size.
    """

    sequence: AnyArray
    positions: AnyArray
    picks: slice | AnyArray
    exists: AnyArray | None


@dataclass(frozen=True)
class Sequences:
    """Where the queries or the keys of each sequence lie. By default, sequence b begins row b of the batch.

    Attributes:
      lengths: [B].
      starts: [B], if the sequences lie end to end.
      pages: [B, M], the pages of each sequence in order, if they lie in a paged cache.
      page_size: the tokens of one page.
    """

    lengths: AnyArray
    starts: AnyArray | None = None
    pages: AnyArray | None = None
    page_size: int = field(default=0, metadata=STATIC)

    def locate(self, span: Span) -> Place:
        if self.pages is not None:
            pages = self.pages[span.sequence, span.positions // self.page_size]
            return Place(pages, span.positions % self.page_size, span.exists)
        if self.starts is None:
            return Place(span.sequence, span.picks, span.exists)
        start = self.starts[span.sequence]
        if isinstance(span.picks, slice):
            return Place(0, slice(start + span.picks.start, start + span.picks.stop), span.exists)
        return Place(0, start + span.picks, span.exists)


@dataclass(frozen=True)
class Band:
    """The keys that a query may see: those from `before` places before its own to `after` places after.

    Attributes:
      from_end: whether the last query's own place is the last key. Otherwise the first query's is the first.
    """

    before: int | None = None
    after: int | None = None
    from_end: bool = False


@dataclass(frozen=True)
class Dropout:
    """Which weights are kept. They are numbered by sequence, then head, then query, then key.

    Attributes:
      drop_prob: the share that is dropped.
      factor: what the others are multiplied by.
      bits: the caller's mask, with weight i in bit i mod 8 of byte i // 8. Without it, the mask is drawn.
      seed, offset: the state to draw from. Each is [2] uint32, with the high word first.
      dtype: the type in which a random number is compared with `drop_prob`.
    """

    drop_prob: np.float32
    factor: np.float32
    bits: AnyArray | None
    seed: AnyArray
    offset: AnyArray
    dtype: np.dtype = field(metadata=STATIC)


class Inputs(NamedTuple):
    """What has a gradient.

    Attributes:
      query, key: in one part, or in two whose products are added.
      bias: [B or 1, N, Sq or 1, Skv], added to the products before they are scaled.
      sink: [N], one more score for each head, which has no value.
    """

    query: tuple[Operand, ...]
    key: tuple[Operand, ...]
    value: Operand
    bias: AnyArray | None = None
    sink: AnyArray | None = None


@dataclass(frozen=True)
class Rules:
    """All else that the results depend on.

    Attributes:
      mask: [B or 1, N or 1, Sq or more, Skv or more], not 0 where it hides a key, within the band.
      out_layout: that of the result.
    """

    queries: Sequences
    keys: Sequences
    scale: np.float32
    band: Band = field(metadata=STATIC)
    out_layout: str = field(metadata=STATIC)
    mask: AnyArray | None = None
    dropout: Dropout | None = None


class Attended(NamedTuple):
    """The core's results, in float32. They are 0 for a token that is in no sequence.

    Attributes:
      out: the weighted values, which are 0 for a row that sees no key.
      largest: each row's largest score, as [B, N, S, 1] or [T, N, 1]. It has no gradient.
      total: the sum of `exp(score - largest)`, in the same shape. Its gradient holds `largest` fixed.
    """

    out: Operand
    largest: Operand
    total: Operand
