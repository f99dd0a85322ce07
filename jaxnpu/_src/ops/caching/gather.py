"""Reads of whole sequences from paged caches (ops-transformer, attention/gather_pa_kv_cache)."""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.ops.arguments import Array, Cache, Written
from jaxnpu._src.ops.caching.pages import Pages, pages_of
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import INDICES, check_shape, check_type, known
from jaxnpu._src.ops.primitives import as_indices, namespace, unwritten_unless


class _Sequences(NamedTuple):
    """What is to be read.

    Attributes:
      tables: [B, columns], the pages of each sequence.
      lens: the caller's lengths.
      offsets: [B], the token of each sequence that lies in the first page to read.
      is_cumulative: whether `lens` is [B + 1] bounds, and not [B] lengths.
    """

    tables: Array
    lens: Array
    offsets: Array
    is_cumulative: bool

    def bounds(self) -> Array:
        """[B + 1]: the row of the result at which each sequence begins, and then the end of the last."""
        if self.is_cumulative:
            return self.lens
        xp = namespace(self.lens)
        return xp.concatenate([xp.zeros(1, np.int32), xp.cumsum(self.lens)])


class _Sources(NamedTuple):
    """Where each row of the results comes from. All are [T].

    Attributes:
      is_written: whether the row belongs to a sequence.
      is_found: whether the table has a page for it. If not, `page` is 0.
    """

    page: Array
    row: Array
    is_written: Array
    is_found: Array


@operator
def gather_pa_kv_cache(
    key_cache: Cache,
    value_cache: Cache,
    block_tables: Array,
    seq_lens: Array,
    key: Written,
    value: Written,
    *,
    seq_offset: Array | None = None,
    is_seq_lens_cumsum: bool = False,
) -> tuple[Written, Written]:
    """Copies the tokens of each sequence from two paged caches into `key` and `value`, one after another.

    Token j of sequence b is row `j % block` of page `block_tables[b, seq_offset[b] // block + j // block]`.
    It only moves values, and rounds nothing.

    Args:
      key_cache: [P, block, N, Dk], in a type that `scatter_pa_kv_cache` takes. If it is a tensor in
        FRACTAL_NZ, it is [P, N * Dk / C0, block, C0], where C0 elements are 32 bytes.
      value_cache: the same with Dv. It is tiled if `key_cache` is.
      block_tables: [B, columns], the pages of each sequence.
      seq_lens: [B] lengths; or with `is_seq_lens_cumsum`, their [B + 1] running sums, which begin with 0.
      key: [T, N, Dk], in the type of its cache; or [T, N * Dk] if that is tiled. Rows past the sum of the
        lengths stay as they are.
      value: the same with Dv.
      seq_offset: [B] tokens to skip, of which only whole pages count. This is CANN's documented rule. Its
        kernel for tiled caches on the 910B departs from it, and skips that many pages.
      is_seq_lens_cumsum: whether `seq_lens` is cumulative.

    Returns:
      The new (key, value). torch_npu writes them in place, and returns nothing.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so; or if known lengths are negative, exceed
        T, or need a page that the table or the cache lacks. Traced ones read such a page as unwritten.

    >>> cache, empty = np.arange(6, dtype=np.int8).reshape(3, 2, 1, 1), np.zeros((4, 1, 1), np.int8)
    >>> key, value = npu.ops.gather_pa_kv_cache(cache, -cache, [[2, 0], [1, 0]], [3, 1], empty, empty)
    >>> key.ravel().tolist()
    [4, 5, 0, 2]
    """
    pages = pages_of(key_cache, value_cache, is_tiled=key_cache.format == Format.FRACTAL_NZ)
    _check_result(key, "key", key_cache, pages, rows="T")
    row_count = key.shape[0]
    _check_result(value, "value", value_cache, pages, rows=row_count)
    old_key = key.take()
    old_value = value.take()
    sequences = _as_sequences(
        block_tables, seq_lens, seq_offset, is_cumulative=is_seq_lens_cumsum, in_jax=is_jax(old_key)
    )
    _check_values(sequences, pages, row_count)
    if not (pages.slots and sequences.tables.size):
        return key.put((), old_key), value.put((), old_value)

    sources = _sources(sequences, pages, row_count)

    def gathered(cache: Cache, old: Array) -> Array:
        each_row = (row_count,) + (1,) * (old.ndim - 1)
        tokens = cache.take(pages.index(sources.page, sources.row)).reshape(old.shape)
        tokens = unwritten_unless(sources.is_found.reshape(each_row), tokens)
        return namespace(old).where(sources.is_written.reshape(each_row), tokens, old)

    return key.put((), gathered(key_cache, old_key)), value.put((), gathered(value_cache, old_value))


def _check_result(result: Written, name: str, cache: Cache, pages: Pages, rows: int | str) -> None:
    check_type(result, name, (cache.dtype,))
    if pages.is_tiled:
        _, pieces, _, c0 = cache.shape
        check_shape(result, f"with a tiled cache, {name}", [rows, pieces * c0])
    else:
        check_shape(result, name, [rows, *cache.shape[2:]])


def _as_sequences(
    tables: Array, lens: Array, offsets: Array | None, *, is_cumulative: bool, in_jax: bool
) -> _Sequences:
    """The arguments as int32, once their types and shapes are checked."""
    check_shape(tables, "block_tables", ["B", "columns"])
    batch = len(tables)
    if offsets is None:
        offsets = np.zeros(batch, np.int32)
    if is_cumulative:
        check_shape(lens, "a cumulative seq_lens, with its leading 0,", [batch + 1])
    else:
        check_shape(lens, "seq_lens", [batch])
    check_shape(offsets, "seq_offset", [batch])

    def checked(x: Array, name: str) -> Array:
        check_type(x, name, INDICES)
        return as_indices(x, name, in_jax=in_jax)

    return _Sequences(
        checked(tables, "block_tables"),
        checked(lens, "seq_lens"),
        checked(offsets, "seq_offset"),
        is_cumulative,
    )


def _check_values(sequences: _Sequences, pages: Pages, row_count: int) -> None:
    """Checks as much as is known."""
    lens = known(sequences.lens)
    offsets = known(sequences.offsets)
    tables = known(sequences.tables)
    if offsets is not None and (offsets < 0).any():
        raise ValueError(f"seq_offset cannot be negative, got {offsets}")
    if lens is None:
        return
    lengths = np.diff(lens) if sequences.is_cumulative else lens
    if sequences.is_cumulative and (lens[0] != 0 or (lengths < 0).any()):
        raise ValueError(f"a cumulative seq_lens must begin with 0 and never fall, got {lens}")
    if (lengths < 0).any():
        raise ValueError(f"seq_lens cannot be negative, got {lens}")
    if lengths.sum() > row_count:
        raise ValueError(f"seq_lens asks for {lengths.sum()} tokens, but key has only {row_count} rows")
    if offsets is None or not lengths.any():
        return

    first = offsets // pages.block
    stop = first + (lengths + pages.block - 1) // pages.block
    needed = stop[lengths > 0].max()
    columns = sequences.tables.shape[1]
    if needed > columns:
        raise ValueError(f"block_tables has {columns} columns, but seq_lens and seq_offset need {needed}")
    if tables is None:
        return
    column = np.arange(columns)
    used = tables[(first[:, None] <= column) & (column < stop[:, None])]
    if used.min() < 0 or used.max() >= pages.count:
        raise ValueError(
            f"the pages that are read must be from 0 to {pages.count - 1}, "
            f"but block_tables has {used.min()} to {used.max()}"
        )


def _sources(sequences: _Sequences, pages: Pages, row_count: int) -> _Sources:
    xp = namespace(sequences.lens)
    batch, columns = sequences.tables.shape
    bounds = sequences.bounds()
    rows = xp.arange(row_count)
    sequence = xp.minimum(xp.searchsorted(bounds[1:], rows, side="right"), batch - 1)
    token = rows - bounds[sequence]
    column = sequences.offsets[sequence] // pages.block + token // pages.block
    page = sequences.tables[sequence, xp.clip(column, 0, columns - 1)]
    is_found = (column >= 0) & (column < columns) & (page >= 0) & (page < pages.count)
    is_written = (token >= 0) & (rows < bounds[-1])
    return _Sources(xp.where(is_found, page, 0), token % pages.block, is_written, is_found)
