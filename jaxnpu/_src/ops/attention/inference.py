"""Attention for inference (ops-transformer, attention/fused_infer_attention_score)."""

from jaxnpu._src.ops.arguments import Array, Cache, DType, Integers
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import refuse_left_out
from jaxnpu._src.ops.flash.masks import UNLIMITED, Reach
from jaxnpu._src.ops.flash.serving import Lengths, Request, serve


@operator
def fused_infer_attention_score(
    query: Array,
    key: Cache,
    value: Cache,
    *,
    pse_shift: Array | None = None,
    atten_mask: Array | None = None,
    actual_seq_lengths: Integers | None = None,
    actual_seq_lengths_kv: Integers | None = None,
    dequant_scale1: Array | None = None,
    quant_scale1: Array | None = None,
    dequant_scale2: Array | None = None,
    quant_scale2: Array | None = None,
    quant_offset2: Array | None = None,
    antiquant_scale: Array | None = None,
    antiquant_offset: Array | None = None,
    key_antiquant_scale: Array | None = None,
    key_antiquant_offset: Array | None = None,
    value_antiquant_scale: Array | None = None,
    value_antiquant_offset: Array | None = None,
    block_table: Array | None = None,
    query_padding_size: Array | None = None,
    kv_padding_size: Array | None = None,
    key_shared_prefix: Array | None = None,
    value_shared_prefix: Array | None = None,
    actual_shared_prefix_len: Integers | None = None,
    query_rope: Array | None = None,
    key_rope: Cache | None = None,
    key_rope_antiquant_scale: Array | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Array, Array]:
    """`softmax(scale * (query @ key.T + query_rope @ key_rope.T)) @ value`, over keys that may be paged.

    It reads only the keys in use, computes in float32, and rounds once. The card also rounds the
    exponentials, which is not imitated. A query that sees no key, or is past its sequence's length, gives
    zeros. float32 inputs are for checking a model: the card lacks them. It has a first derivative in reverse
    mode (`grad` and `vjp`), and no other.

    Args:
      query: N heads of size D, in float16, bfloat16 or float32.
      key, value: Nkv heads of sizes D and Dv, of the same type. Query head h uses head h // (N / Nkv). With
        `block_table` they are P pages: [P, block_size, Nkv * D] or [P, Nkv, block_size, D].
      atten_mask: bool, int8 or uint8, where True or 1 hides a key. In modes 0 and 1 it is [Sq, Skv] or
        larger, after [B or 1] or [B or 1, 1] if wanted. In modes 2 to 4 it is `triu(ones(2048, 2048), 1)`.
        Where the mode is ignored, it is [B, Skv], [B, 1, Skv] or [B, 1, 1, Skv].
      actual_seq_lengths, actual_seq_lengths_kv: the number of queries and of keys in each sequence, or one
        number for all. A layout with T needs both, and there they are cumulative ends. But with `block_table`
        those of the keys are always plain lengths. The first is ignored if the axis S has one query.
      block_table: [B, M] integers. Key s of sequence b lies in page `block_table[b, s // block_size]`.
      query_rope, key_rope: second parts of `query` and `key`, laid out as those are.
      num_heads: N.
      scale: the factor on the scores. It is not 1 / sqrt(D) by default.
      pre_tokens, next_tokens, sparse_mode: modes 0 to 4, as for `fusion_attention`, but all except 0 need a
        mask. They are ignored if the axis S has one query, and there is no `query_rope`.
      input_layout: BSH, BSND, BNSD, NSD, TND or NTD, where H is the heads merged, and T the positions of
        sequences that lie end to end. "A_B" reads A and writes B: BNSD_BSND, BSH_BNSD, BSND_BNSD, BSH_NBSD,
        BSND_NBSD, BNSD_NBSD, TND_NTD or NTD_TND.
      num_key_value_heads: Nkv, or 0 for N.
      inner_precise: a hint, which is ignored.
      block_size: the tokens of a page.
      softmax_lse_flag: whether to give `lse`.
      pse_shift, query_padding_size, kv_padding_size: not modelled.
      key_shared_prefix, value_shared_prefix, actual_shared_prefix_len: not modelled.
      dequant_scale1, quant_scale1, dequant_scale2, quant_scale2, quant_offset2: not modelled.
      antiquant_scale, antiquant_offset, key_antiquant_scale, key_antiquant_offset: not modelled.
      value_antiquant_scale, value_antiquant_offset, key_rope_antiquant_scale: not modelled.
      antiquant_mode, key_antiquant_mode, value_antiquant_mode: not modelled, but for 0.

    Returns:
      (out, lse). `out` has the type of `query`, and heads of size Dv. `lse` is the logarithm of the sum of a
      row's exponentials, as float32 [B, N, Sq, 1] or [T, N, 1], and is +inf for a row without keys. Without
      the flag it has the shape (0,).

    Raises:
      ValueError, TypeError: if the shapes, types, lengths or pages are not so, or a known mask contradicts
        its mode.
      NotImplementedError: for an argument that is not modelled, and for pages of five axes.

    >>> pages = np.arange(6, dtype=np.float16).reshape(3, 2, 1)
    >>> query = np.zeros((2, 1, 1), np.float16)
    >>> paging = {"block_table": [[2, 0], [1, -1]], "block_size": 2, "actual_seq_lengths_kv": [3, 2]}
    >>> npu.ops.fused_infer_attention_score(query, pages, pages, **paging)[0].tolist()
    [[[3.0]], [[2.5]]]
    """
    refuse_left_out(
        pse_shift=pse_shift,
        dequant_scale1=dequant_scale1,
        quant_scale1=quant_scale1,
        dequant_scale2=dequant_scale2,
        quant_scale2=quant_scale2,
        quant_offset2=quant_offset2,
        antiquant_scale=antiquant_scale,
        antiquant_offset=antiquant_offset,
        key_antiquant_scale=key_antiquant_scale,
        key_antiquant_offset=key_antiquant_offset,
        value_antiquant_scale=value_antiquant_scale,
        value_antiquant_offset=value_antiquant_offset,
        query_padding_size=query_padding_size,
        kv_padding_size=kv_padding_size,
        key_shared_prefix=key_shared_prefix,
        value_shared_prefix=value_shared_prefix,
        actual_shared_prefix_len=actual_shared_prefix_len,
        key_rope_antiquant_scale=key_rope_antiquant_scale,
        antiquant_mode=antiquant_mode or None,
        key_antiquant_mode=key_antiquant_mode or None,
        value_antiquant_mode=value_antiquant_mode or None,
    )
    request = Request(
        query=query,
        key=key,
        value=value,
        query_rope=query_rope,
        key_rope=key_rope,
        sink=None,
        input_layout=input_layout,
        heads=num_heads,
        key_heads=num_key_value_heads,
        scale=scale,
        query_lengths=Lengths(actual_seq_lengths, "actual_seq_lengths"),
        key_lengths=Lengths(actual_seq_lengths_kv, "actual_seq_lengths_kv"),
        block_table=block_table,
        block_size=block_size,
        mask=atten_mask,
        sparse_mode=sparse_mode,
        reach=Reach(pre_tokens, next_tokens),
        with_lse=softmax_lse_flag,
    )
    return serve(request)


@operator
def fused_infer_attention_score_v2(
    query: Array,
    key: Cache,
    value: Cache,
    *,
    query_rope: Array | None = None,
    key_rope: Cache | None = None,
    pse_shift: Array | None = None,
    atten_mask: Array | None = None,
    actual_seq_qlen: Integers | None = None,
    actual_seq_kvlen: Integers | None = None,
    block_table: Array | None = None,
    dequant_scale_query: Array | None = None,
    dequant_scale_key: Array | None = None,
    dequant_offset_key: Array | None = None,
    dequant_scale_value: Array | None = None,
    dequant_offset_value: Array | None = None,
    dequant_scale_key_rope: Array | None = None,
    quant_scale_out: Array | None = None,
    quant_offset_out: Array | None = None,
    quant_scale_p: Array | None = None,
    learnable_sink: Array | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: DType | None = None,
    key_dtype: DType | None = None,
    value_dtype: DType | None = None,
    query_rope_dtype: DType | None = None,
    key_rope_dtype: DType | None = None,
    key_shared_prefix_dtype: DType | None = None,
    value_shared_prefix_dtype: DType | None = None,
    dequant_scale_query_dtype: DType | None = None,
    dequant_scale_key_dtype: DType | None = None,
    dequant_scale_value_dtype: DType | None = None,
    dequant_scale_key_rope_dtype: DType | None = None,
    out_dtype: DType | None = None,
) -> tuple[Array, Array]:
    """`fused_infer_attention_score` with other names for its arguments, and with a sink.

    It computes in float32 and rounds once. float32 inputs are for checking a model: the card lacks them.

    Args:
      query, key, value, query_rope, key_rope, atten_mask, block_table: as for that function.
      num_key_value_heads, pre_tokens, next_tokens, input_layout, sparse_mode, block_size: as for it.
      actual_seq_qlen, actual_seq_kvlen: its `actual_seq_lengths` and `actual_seq_lengths_kv`.
      num_query_heads, softmax_scale, return_softmax_lse: its `num_heads`, `scale` and `softmax_lse_flag`.
      learnable_sink: [N], in bfloat16 or the type of `query`: one more score for each head, which is not
        scaled and has no value. It counts in `lse`.
      inner_precise: a hint, which is ignored.
      out_dtype: modelled only if it is the type of `query`.
      pse_shift, dequant_scale_query, dequant_scale_key, dequant_offset_key: not modelled.
      dequant_scale_value, dequant_offset_value, dequant_scale_key_rope: not modelled.
      quant_scale_out, quant_offset_out, quant_scale_p: not modelled.
      query_quant_mode, key_quant_mode, value_quant_mode: not modelled, but for 0.
      query_dtype, key_dtype, value_dtype, query_rope_dtype, key_rope_dtype: not modelled.
      key_shared_prefix_dtype, value_shared_prefix_dtype, dequant_scale_query_dtype: not modelled.
      dequant_scale_key_dtype, dequant_scale_value_dtype, dequant_scale_key_rope_dtype: not modelled.

    Returns:
      (out, lse), as from `fused_infer_attention_score`.

    Raises:
      ValueError, TypeError, NotImplementedError: as that function does.

    >>> zero, six = np.zeros((1, 1, 1), np.float16), np.float16([[[6]]])
    >>> token = {"input_layout": "TND", "actual_seq_qlen": [1], "actual_seq_kvlen": [1]}
    >>> out, _ = npu.ops.fused_infer_attention_score_v2(zero, zero, six, learnable_sink=zero[0, 0], **token)
    >>> out.tolist()
    [[[3.0]]]
    """
    refuse_left_out(
        pse_shift=pse_shift,
        dequant_scale_query=dequant_scale_query,
        dequant_scale_key=dequant_scale_key,
        dequant_offset_key=dequant_offset_key,
        dequant_scale_value=dequant_scale_value,
        dequant_offset_value=dequant_offset_value,
        dequant_scale_key_rope=dequant_scale_key_rope,
        quant_scale_out=quant_scale_out,
        quant_offset_out=quant_offset_out,
        quant_scale_p=quant_scale_p,
        query_quant_mode=query_quant_mode or None,
        key_quant_mode=key_quant_mode or None,
        value_quant_mode=value_quant_mode or None,
        query_dtype=query_dtype,
        key_dtype=key_dtype,
        value_dtype=value_dtype,
        query_rope_dtype=query_rope_dtype,
        key_rope_dtype=key_rope_dtype,
        key_shared_prefix_dtype=key_shared_prefix_dtype,
        value_shared_prefix_dtype=value_shared_prefix_dtype,
        dequant_scale_query_dtype=dequant_scale_query_dtype,
        dequant_scale_key_dtype=dequant_scale_key_dtype,
        dequant_scale_value_dtype=dequant_scale_value_dtype,
        dequant_scale_key_rope_dtype=dequant_scale_key_rope_dtype,
    )
    if out_dtype is not None and out_dtype != query.dtype:
        raise NotImplementedError(
            f"out_dtype={out_dtype} is not modelled; the query's type, {query.dtype}, is"
        )
    request = Request(
        query=query,
        key=key,
        value=value,
        query_rope=query_rope,
        key_rope=key_rope,
        sink=learnable_sink,
        input_layout=input_layout,
        heads=num_query_heads,
        key_heads=num_key_value_heads,
        scale=softmax_scale,
        query_lengths=Lengths(actual_seq_qlen, "actual_seq_qlen"),
        key_lengths=Lengths(actual_seq_kvlen, "actual_seq_kvlen"),
        block_table=block_table,
        block_size=block_size,
        mask=atten_mask,
        sparse_mode=sparse_mode,
        reach=Reach(pre_tokens, next_tokens),
        with_lse=return_softmax_lse,
    )
    return serve(request)
