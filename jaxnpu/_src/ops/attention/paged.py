"""ATB's attention over a paged cache (op-plugin, op_plugin/ops/atb/PagedAttentionAtb.cpp)."""

from collections.abc import Collection

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.ops.arguments import Array, Cache, Written
from jaxnpu._src.ops.caching.pages import pages_of
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, INDICES, check_shape, check_type
from jaxnpu._src.ops.flash import engines, sequences
from jaxnpu._src.ops.flash.layouts import (
    PIECE,
    TILED_PAGES,
    Operand,
    Sizes,
    as_operand,
    check_groups,
    operand_with,
)
from jaxnpu._src.ops.flash.problem import Band, Inputs, Rules, Sequences
from jaxnpu._src.ops.flash.serving import unwrapped
from jaxnpu._src.ops.primitives import as_indices, narrowed
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike, parse_chip


@operator
def paged_attention(
    query: Array,
    key_cache: Cache,
    value_cache: Cache,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Array,
    context_lens: Array,
    out: Written,
    *,
    workspace: Array | None = None,
    chip: ChipLike = DEFAULT_CHIP,
) -> Written:
    """`softmax(scale_value * query @ key.T) @ value`, for one query of each sequence in a paged cache.

    It reads only the pages in use, computes in float32, and rounds once. A sequence without keys gives zeros.
    float32 inputs are for checking a model: the card lacks them.

    Args:
      query: [T, N, D], in float16, bfloat16 or float32.
      key_cache, value_cache: [P, block, Nkv, D] and [P, block, Nkv, Dv], of the same type.
      num_kv_heads: Nkv, or 0 for N. It comes first. Query head h uses key head h // (N / Nkv).
      num_heads: N.
      scale_value: the factor on the scores.
      block_table: [T, M] integers. Key s of sequence t is row s % block of page `block_table[t, s // block]`.
      context_lens: [T], the number of keys in each sequence. torch_npu takes it on the CPU, but on the
        device for the 310P.
      out: [T, N, Dv] of the same type, which the card writes to.
      workspace: a hint, which is ignored.
      chip: the 310P takes only float16, and tiled pages: both caches are [P, Nkv * D / 16, block, 16]. That
        is known only from one caller, an inference server.

    Returns:
      The new value of `out`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known length or page is out of range.

    >>> cache = np.arange(6, dtype=np.float16).reshape(3, 2, 1, 1)
    >>> query = np.zeros((1, 1, 1), np.float16)
    >>> npu.ops.paged_attention(query, cache, cache, 1, 1, 1.0, [[2, 0]], [3], np.empty_like(query)).tolist()
    [[[3.0]]]
    """
    key_heads = num_kv_heads or num_heads
    caches = {"key_cache": key_cache, "value_cache": value_cache}
    if parse_chip(chip).name == "310P":
        queries = checked_query(query, num_heads, key_heads, ("float16",), **caches)
        inputs = in_tiled_pages(queries, key_cache, value_cache, key_heads)
    else:
        queries = checked_query(query, num_heads, key_heads, FLOATS, **caches)
        values = as_operand(value_cache, "value_cache", "BSND", key_heads)
        keys = operand_with(key_cache, "key_cache", "BSND", values.sizes._replace(width=queries.sizes.width))
        inputs = _paged_inputs(queries, keys, values)

    batch = len(query)
    lengths = as_lengths(context_lens, "context_lens", batch, in_jax=is_jax(query))
    one_each = Sequences(np.ones(batch, np.int32), starts=np.arange(batch, dtype=np.int32))
    in_pages = sequences.in_pages(lengths, "context_lens", block_table, batch, inputs.value.sizes)
    return write_attended(out, inputs, Rules(one_each, in_pages, np.float32(scale_value), Band(), "TND"))


def checked_query(
    query: Array, heads: int, key_heads: int, dtypes: Collection[str], **of_its_type: Array
) -> Operand:
    """The query [T, N, D], which has one of `dtypes`, and shares it with the other arguments."""
    check_groups(heads, key_heads)
    check_type(query, "query", dtypes)
    for name, array in of_its_type.items():
        check_type(array, name, (query.dtype,))
    return as_operand(query, "query", "TND", heads)


def in_tiled_pages(queries: Operand, key_cache: Cache, value_cache: Cache, key_heads: int) -> Inputs:
    """The inputs on the 310P, whose pages are tiled whatever the format of the caches says."""
    width = queries.sizes.width
    if key_heads * width % PIECE:
        raise ValueError(f"for tiled pages, Nkv * D must be a multiple of {PIECE}; got {key_heads} * {width}")
    pages = pages_of(key_cache, value_cache, is_tiled=True)
    sizes = Sizes(pages.count, pages.block, key_heads, width)
    keys = operand_with(key_cache, "a tiled key_cache", TILED_PAGES, sizes)
    values = operand_with(value_cache, "a tiled value_cache", TILED_PAGES, sizes)
    return _paged_inputs(queries, keys, values)


def _paged_inputs(queries: Operand, keys: Operand, values: Operand) -> Inputs:
    in_jax = is_jax(queries.values)
    return Inputs((queries,), (unwrapped(keys, keeps_tiles=in_jax),), unwrapped(values, keeps_tiles=in_jax))


def as_lengths(lengths: Array, name: str, batch: int | str, *, in_jax: bool) -> Array:
    """One length for each sequence, as int32."""
    check_type(lengths, name, INDICES)
    check_shape(lengths, name, [batch])
    return as_indices(lengths, name, in_jax=in_jax)


def write_attended(out: Written, inputs: Inputs, rules: Rules) -> Written:
    """The new value of `out`, which is [T, N, Dv] in the query's type."""
    query = inputs.query[0].values
    check_type(out, "out", (query.dtype,))
    check_shape(out, "out", [*query.shape[:2], inputs.value.sizes.width])
    attended = engines.attend(inputs, rules)
    return out.put((), narrowed(attended.out.values, query.dtype))
