"""The 310P's causal attention over prompts (op-plugin, op_plugin/ops/atb/).

Both operators are private, and their kernels are ATB's, which we have not read. So they are known only from
their callers: op-plugin's tests, and an inference server. What no caller does is refused.
"""

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.ops.arguments import Array, Cache, Written
from jaxnpu._src.ops.attention.paged import as_lengths, checked_query, in_tiled_pages, write_attended
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import check_choice, check_shape, known
from jaxnpu._src.ops.flash import masks, sequences
from jaxnpu._src.ops.flash.layouts import PIECE, operand_with
from jaxnpu._src.ops.flash.problem import Band, Inputs, Rules, Sequences
from jaxnpu._src.ops.primitives import namespace

_CAUSAL = Band(after=0, from_end=True)
_HIDING = -10000  # the mildest value by which a caller's mask hides a key
_SIDE, _ = masks.TRIANGLE


@operator
def flash_attention_v3(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    seq_len: Array,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    mask_type: int | None = 3,
    out: Written,
) -> Written:
    """The 310P's causal attention within each of several sequences that lie end to end.

    It is known only from its callers, and refuses what none of them does. It computes in float32 and rounds
    once, which is our choice.

    Args:
      query: [T, N, D], in float16.
      key, value: [T, Nkv, D], in float16.
      mask: [1, 128, 2048, 16], in float16, which stands for the causal rule at any length. It is a square of
        0, with -10000 or less above the diagonal, cut into strips of 16 columns. torch_npu takes it in
        FRACTAL_NZ.
      seq_len: [B], the length of each sequence. Their sum is T. torch_npu takes it on the CPU.
      scale_value: the factor on the scores.
      num_heads: N.
      num_kv_heads: Nkv. Query head h uses key head h // (N / Nkv).
      mask_type: 3 or None, for such a mask.
      out: [T, N, D], in float16, which the card writes to.

    Returns:
      The new value of `out`.

    Raises:
      ValueError, TypeError: if the shapes, the types or known lengths are not so.
      NotImplementedError: if a known mask is another.

    >>> square = np.triu(np.full((2048, 2048), -np.inf, np.float16), 1)
    >>> mask = square.reshape(1, 2048, 128, 16).swapaxes(1, 2)
    >>> zeros, value = np.zeros((3, 1, 1), np.float16), np.float16([[[2]], [[4]], [[8]]])
    >>> npu.ops.flash_attention_v3(zeros, zeros, value, mask, [2, 1], 1.0, 1, 1, out=zeros).ravel().tolist()
    [2.0, 3.0, 8.0]
    """
    check_choice(mask_type, "mask_type", [3, None])
    queries = checked_query(query, num_heads, num_kv_heads, ("float16",), key=key, value=value, mask=mask)
    key_sizes = queries.sizes._replace(heads=num_kv_heads)
    keys = operand_with(key, "key", "TND", key_sizes)
    values = operand_with(value, "value", "TND", key_sizes)
    check_shape(mask, "mask", [1, _SIDE // PIECE, _SIDE, PIECE])
    _check_causal(mask, len(query))

    prompts = _end_to_end(seq_len, query)
    rules = Rules(prompts, prompts, np.float32(scale_value), _CAUSAL, "TND")
    return write_attended(out, Inputs((queries,), (keys,), values), rules)


@operator
def paged_attention_splitfuse_v2(
    query: Array,
    key_cache: Cache,
    value_cache: Cache,
    block_table: Array,
    context_lens: Array,
    mask: Array,
    seq_len: Array,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    *,
    mask_type: int | None = 5,
    out: Written,
) -> Written:
    """The 310P's causal attention for the last few tokens of each sequence in a paged cache.

    It is known only from its callers, and refuses what none of them does. It computes in float32 and rounds
    once, which is our choice.

    Args:
      query: [T, N, D], in float16: the new tokens of all sequences, end to end.
      key_cache, value_cache: [P, Nkv * D / 16, block, 16], in float16. They hold the new tokens already.
      block_table: [B, M] integers. Key s of sequence b is row s % block of page `block_table[b, s // block]`.
      context_lens: [B], the number of keys in each sequence, with those of its new tokens.
      mask: [2048, 2048], in float16, which stands for the causal rule at any length. It is 0, with -10000 or
        less above the diagonal. torch_npu takes it in a plain format.
      seq_len: [B], the number of new tokens in each sequence. Their sum is T. torch_npu takes it on the CPU.
      num_kv_heads: Nkv. It comes first. Query head h uses key head h // (N / Nkv).
      num_heads: N.
      scale_value: the factor on the scores.
      mask_type: 5 or None, for such a mask.
      out: [T, N, D], in float16, which the card writes to.

    Returns:
      The new value of `out`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known length or page is out of range.
      NotImplementedError: if a known mask is another.

    >>> mask = np.triu(np.full((2048, 2048), -10000, np.float16), 1)
    >>> cache = np.arange(16, dtype=np.float16).repeat(16).reshape(1, 1, 16, 16)  # token s holds s
    >>> query = np.zeros((2, 1, 16), np.float16)
    >>> arguments = query, cache, cache, [[0]], [5], mask, [2], 1, 1, 1.0
    >>> npu.ops.paged_attention_splitfuse_v2(*arguments, out=query)[:, 0, 0].tolist()
    [1.5, 2.0]
    """
    check_choice(mask_type, "mask_type", [5, None])
    caches = {"key_cache": key_cache, "value_cache": value_cache}
    queries = checked_query(query, num_heads, num_kv_heads, ("float16",), mask=mask, **caches)
    inputs = in_tiled_pages(queries, key_cache, value_cache, num_kv_heads)
    check_shape(mask, "mask", masks.TRIANGLE)
    _check_causal(mask, len(query))

    new = _end_to_end(seq_len, query)
    batch = len(seq_len)
    lengths = as_lengths(context_lens, "context_lens", batch, in_jax=is_jax(query))
    cached = sequences.in_pages(lengths, "context_lens", block_table, batch, inputs.value.sizes)
    _check_are_cached(new, cached)
    return write_attended(out, inputs, Rules(new, cached, np.float32(scale_value), _CAUSAL, "TND"))


def _end_to_end(seq_len: Array, query: Array) -> Sequences:
    lengths = as_lengths(seq_len, "seq_len", "B", in_jax=is_jax(query))
    known_lengths = known(lengths)
    if known_lengths is not None:
        if not known_lengths.size or known_lengths.min() < 0 or known_lengths.sum() != len(query):
            raise ValueError(
                f"seq_len holds plain lengths, whose sum should be T = {len(query)}; got {known_lengths}"
            )
        lengths = known_lengths
    ends = namespace(lengths).cumsum(lengths, dtype=np.int32)
    return sequences.end_to_end(ends, "seq_len", len(query), may_be_padded=False)


def _check_are_cached(new: Sequences, cached: Sequences) -> None:
    new_lengths = known(new.lengths)
    all_lengths = known(cached.lengths)
    if new_lengths is not None and all_lengths is not None and (all_lengths < new_lengths).any():
        raise ValueError(
            "context_lens counts the new tokens too, so it cannot be below seq_len; "
            f"got {all_lengths} and {new_lengths}"
        )


def _check_causal(mask: Array, queries: int) -> None:
    """Reads only the first rows of a square, or of its strips, since all would cost more than a call."""
    values = known(mask)
    if values is None:
        return
    count = masks.rows_to_check(queries)
    rows = values[:count] if values.ndim == 2 else values[0, :, :count].swapaxes(0, 1).reshape(count, _SIDE)
    is_shown = np.tri(count, _SIDE, dtype=bool)
    if not np.where(is_shown, rows == 0, rows <= _HIDING).all():
        raise NotImplementedError(
            f"only a causal mask is modelled: {_HIDING} or less above the diagonal, and 0 elsewhere"
        )
