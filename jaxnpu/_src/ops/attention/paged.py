"""ATB's attention over a paged cache (op-plugin, op_plugin/ops/atb/PagedAttentionAtb.cpp)."""

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.ops.arguments import Array, Cache, Written
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import FLOATS, INDICES, check_shape, check_type
from jaxnpu._src.ops.flash import engines, sequences
from jaxnpu._src.ops.flash.layouts import as_operand, check_groups, operand_with
from jaxnpu._src.ops.flash.problem import Band, Inputs, Rules, Sequences
from jaxnpu._src.ops.flash.serving import unwrapped
from jaxnpu._src.ops.primitives import as_indices, narrowed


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
      context_lens: [T], the number of keys in each sequence. torch_npu takes it on the CPU.
      out: [T, N, Dv] of the same type, which the card writes to.
      workspace: a hint, which is ignored.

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
    check_groups(num_heads, key_heads)
    check_type(query, "query", FLOATS)
    for name, array in {"key_cache": key_cache, "value_cache": value_cache, "out": out}.items():
        check_type(array, name, (query.dtype,))
    queries = as_operand(query, "query", "TND", num_heads)
    values = as_operand(value_cache, "value_cache", "BSND", key_heads)
    keys = operand_with(key_cache, "key_cache", "BSND", values.sizes._replace(width=queries.sizes.width))
    batch = len(query)
    check_shape(out, "out", [batch, num_heads, values.sizes.width])
    check_type(context_lens, "context_lens", INDICES)
    check_shape(context_lens, "context_lens", [batch])

    in_jax = is_jax(query)
    lengths = as_indices(context_lens, "context_lens", in_jax=in_jax)
    one_each = Sequences(np.ones(batch, np.int32), starts=np.arange(batch, dtype=np.int32))
    in_pages = sequences.in_pages(lengths, "context_lens", block_table, batch, values.sizes)
    keys = unwrapped(keys, keeps_tiles=in_jax)
    values = unwrapped(values, keeps_tiles=in_jax)
    inputs = Inputs((queries,), (keys,), values)
    attended = engines.attend(inputs, Rules(one_each, in_pages, np.float32(scale_value), Band(), "TND"))
    return out.put((), narrowed(attended.out.values, query.dtype))
