"""From the lists of lengths that operators take to `Sequences`.

Known lengths are checked, and stay NumPy's even under `jit`, so that later checks can read them. Traced ones
are only held to the size of their operand, which bounds the loops.
"""

import numpy as np

from jaxnpu._src.base.arrays import AnyArray
from jaxnpu._src.ops.checks import INDICES, check_shape, check_type, known
from jaxnpu._src.ops.flash.layouts import Sizes
from jaxnpu._src.ops.flash.problem import Sequences
from jaxnpu._src.ops.primitives import as_indices, namespace


def in_rows(lengths: AnyArray | None, name: str, sizes: Sizes) -> Sequences:
    """A sequence in each row of the batch. Without lengths, each fills its row."""
    if lengths is None or len(lengths) == 0:
        return Sequences(np.full(sizes.batch, sizes.length, np.int32))
    return Sequences(_plain_lengths(lengths, name, sizes.batch, sizes.length))


def end_to_end(ends: AnyArray | None, name: str, tokens: int, *, may_be_padded: bool) -> Sequences:
    """Sequences that follow each other along the axis T.

    Args:
      ends: [B], where each ends.
      name: that argument's.
      tokens: the size of the axis.
      may_be_padded: whether zeros may follow the last end, and tokens the last sequence.
    """
    if ends is None or len(ends) == 0:
        raise ValueError(f"a layout with the axis T needs {name}: the cumulative end of each sequence")
    known_ends = known(ends)
    if known_ends is not None:
        _check_ends(known_ends, name, tokens, may_be_padded=may_be_padded)
        ends = known_ends
    xp = namespace(ends)
    starts = xp.concatenate([np.zeros(1, np.int32), ends[:-1]])
    lengths = xp.minimum(xp.maximum(ends - starts, 0), tokens)
    return Sequences(lengths, starts)


def in_pages(lengths: AnyArray | None, name: str, table: AnyArray, batch: int, cache: Sizes) -> Sequences:
    """`batch` sequences in a paged cache. Their lengths are plain, and the table lists their pages."""
    check_type(table, "block_table", INDICES)
    check_shape(table, "block_table", ["B", "M"])
    if len(table) < batch:
        raise ValueError(f"block_table needs a row for each of {batch} sequences, got {list(table.shape)}")
    if lengths is None:
        raise ValueError(f"block_table needs {name}: the number of keys in each sequence")
    lengths = _plain_lengths(lengths, name, batch, table.shape[1] * cache.length)
    known_table = known(table)
    if known_table is None:
        return Sequences(lengths, pages=as_indices(table, "block_table", in_jax=True), page_size=cache.length)

    pages = as_indices(known_table[:batch], "block_table", in_jax=False)
    if isinstance(lengths, np.ndarray):
        # What follows a sequence's last page is never read, and is often 0 or -1.
        in_use = pages[np.arange(pages.shape[1]) * cache.length < lengths[:, None]]
        outside = in_use[(in_use < 0) | (in_use >= cache.batch)]
        if outside.size:
            raise ValueError(f"block_table names page {outside[0]}, but the cache has {cache.batch} pages")
    return Sequences(lengths, pages=pages, page_size=cache.length)


def longest(sequences: Sequences, sizes: Sizes) -> int | None:
    """The length of the longest sequence. For traced ones it is the room that each has, if that is fixed."""
    lengths = known(sequences.lengths)
    if lengths is not None:
        return int(lengths.max(initial=0))
    if sequences.pages is not None:
        return sequences.pages.shape[1] * sequences.page_size
    return sizes.length if sequences.starts is None else None


def _plain_lengths(lengths: AnyArray, name: str, batch: int, room: int) -> AnyArray:
    """One length serves every sequence, and any beyond the batch are not read."""
    if len(lengths) != 1 and len(lengths) < batch:
        raise ValueError(
            f"{name} must have one length, or one for each of {batch} sequences; got {len(lengths)}"
        )
    known_lengths = known(lengths)
    if known_lengths is None:
        xp = namespace(lengths)
        return xp.broadcast_to(xp.clip(lengths[:batch], 0, room), (batch,))
    own = known_lengths[:batch]
    if ((own < 0) | (own > room)).any():
        raise ValueError(f"{name} holds plain lengths, which must be from 0 to {room}; got {own}")
    return own if len(own) == batch else own.repeat(batch)


def _check_ends(ends: np.ndarray, name: str, tokens: int, *, may_be_padded: bool) -> None:
    in_use = np.trim_zeros(ends, "b") if may_be_padded and ends[-1] == 0 else ends
    if ends[0] < 0 or (in_use[1:] < in_use[:-1]).any():
        raise ValueError(f"{name} holds cumulative ends, which cannot fall; got {ends}")
    last = ends.max()
    if last > tokens or (last < tokens and not may_be_padded):
        raise ValueError(
            f"{name} holds cumulative ends, the last of which should be T = {tokens}; got {ends}"
        )
