"""What the operators for inference share: keys that may be paged, and the two spellings of one operator.

The checks are those of op-plugin's FusedInferAttentionScoreKernelNpuOpApi.cpp, and of ops-transformer's
attention/prompt_flash_attention/ and attention/incre_flash_attention/.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import AnyArray, is_jax
from jaxnpu._src.ops.checks import FLOATS, check_choice, check_shape, check_type
from jaxnpu._src.ops.flash import engines, masks, sequences
from jaxnpu._src.ops.flash.layouts import (
    Operand,
    Sizes,
    as_operand,
    check_groups,
    on_host_if_known,
    operand_with,
)
from jaxnpu._src.ops.flash.masks import Hiding, Reach
from jaxnpu._src.ops.flash.problem import Inputs, Rules, Sequences
from jaxnpu._src.ops.primitives import namespace, narrowed
from jaxnpu._src.ops.stored import InArray, InTensor, Stored

_LAYOUTS = (
    *("BSH", "BSND", "BNSD", "NSD", "TND", "NTD"),
    *("BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BSND_NBSD", "BNSD_NBSD", "TND_NTD", "NTD_TND"),
)
_TREE_MASK = 9  # the `sparse_mode` of speculative decoding
_TILED_PAGE_RANK = 5

Pattern = tuple[int | str, ...]  # of a shape, for `check_shape`


class Lengths(NamedTuple):
    """A list of lengths, and the name that the operator has for it."""

    values: AnyArray | None
    name: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The modelled arguments of `fused_infer_attention_score`, in either of its spellings."""

    query: AnyArray
    key: Stored
    value: Stored
    query_rope: AnyArray | None
    key_rope: Stored | None
    sink: AnyArray | None
    input_layout: str
    heads: int
    key_heads: int
    scale: float
    query_lengths: Lengths
    key_lengths: Lengths
    block_table: AnyArray | None
    block_size: int
    mask: AnyArray | None
    sparse_mode: int
    reach: Reach
    with_lse: bool


def serve(request: Request) -> tuple[AnyArray, AnyArray]:
    """The operator's two results."""
    check_choice(request.input_layout, "input_layout", _LAYOUTS)
    layout, _, out_layout = request.input_layout.partition("_")
    inputs = _inputs(request, layout)
    # Another kernel serves a single position, and it reads neither the queries' lengths nor the mode.
    is_one_step = "S" in layout and inputs.query[0].sizes.length == 1
    queries, keys = _sequences(request, inputs, is_one_step=is_one_step)
    if is_one_step and request.query_rope is None:
        band, mask = _hiding_for_one_step(request.mask, keys, inputs.value.sizes)
    else:
        band, mask = _hiding(request, inputs, queries, keys)

    rules = Rules(queries, keys, np.float32(request.scale), band, out_layout or layout, mask)
    attended = engines.attend(inputs, rules)
    out = narrowed(attended.out.values, request.query.dtype)
    xp = namespace(out)
    if not request.with_lse:
        return out, xp.zeros(0, np.float32)
    has_no_key = attended.total.values == 0
    total = xp.where(has_no_key, 1, attended.total.values)  # so that the gradient there is not NaN
    return out, xp.where(has_no_key, np.inf, attended.largest.values + xp.log(total))


def unwrapped(operand: Operand, *, keeps_tiles: bool) -> Operand:
    """An operand that was made from a `Stored`, with the array, or the tensor, that lies under that.

    Args:
      operand: a key or a value. The PyTorch device's own stays as it is.
      keeps_tiles: whether a tensor is indexed where it lies, as pages in JAX are. Otherwise it is untiled.
    """
    stored = operand.values
    if isinstance(stored, InTensor) and keeps_tiles:
        return dataclasses.replace(operand, values=stored.tensor)
    if isinstance(stored, InArray | InTensor):
        return dataclasses.replace(operand, values=stored.take())
    return operand


def _inputs(request: Request, layout: str) -> Inputs:
    key_heads = request.key_heads or request.heads
    check_groups(request.heads, key_heads)
    dtype = request.query.dtype
    check_type(request.query, "query", FLOATS)
    check_type(request.key, "key", (dtype,))
    check_type(request.value, "value", (dtype,))
    query = as_operand(request.query, "query", layout, request.heads)
    key_layout = layout if request.block_table is None else _page_layout(request.value)
    value = as_operand(request.value, "value", key_layout, key_heads)
    queries = [query]
    keys = [operand_with(request.key, "key", key_layout, value.sizes._replace(width=query.sizes.width))]

    if (request.query_rope is None) != (request.key_rope is None):
        raise ValueError("query_rope and key_rope must be passed together, but one is None")
    if request.query_rope is not None:
        check_type(request.query_rope, "query_rope", (dtype,))
        check_type(request.key_rope, "key_rope", (dtype,))
        width = as_operand(request.query_rope, "query_rope", layout, request.heads).sizes.width
        queries.append(
            operand_with(request.query_rope, "query_rope", layout, query.sizes._replace(width=width))
        )
        keys.append(operand_with(request.key_rope, "key_rope", key_layout, value.sizes._replace(width=width)))
    if request.sink is not None:
        check_type(request.sink, "learnable_sink", ("bfloat16", dtype))
        check_shape(request.sink, "learnable_sink", [request.heads])

    keeps_tiles = is_jax(request.query) and request.block_table is not None
    keys = [unwrapped(part, keeps_tiles=keeps_tiles) for part in keys]
    value = unwrapped(value, keeps_tiles=keeps_tiles)
    return Inputs(tuple(queries), tuple(keys), value, sink=request.sink)


def _page_layout(cache: Stored) -> str:
    if cache.ndim == _TILED_PAGE_RANK:
        raise NotImplementedError("a key and value in tiled pages, of five axes, are not modelled")
    check_shape(cache, "value", ["P", "block_size", "Nkv * Dv"], ["P", "Nkv", "block_size", "Dv"])
    return "BSH" if cache.ndim == 3 else "BNSD"


def _sequences(request: Request, inputs: Inputs, *, is_one_step: bool) -> tuple[Sequences, Sequences]:
    """Those of the queries, and those of the keys."""
    query = inputs.query[0]
    key_sizes = inputs.value.sizes
    if "T" in query.layout:
        queries = sequences.end_to_end(*request.query_lengths, query.sizes.length, may_be_padded=False)
    else:
        lengths, name = request.query_lengths
        queries = sequences.in_rows(None if is_one_step else lengths, name, query.sizes)
    batch = len(queries.lengths)

    if request.block_table is not None:
        if request.block_size != key_sizes.length:
            raise ValueError(
                f"the pages hold {key_sizes.length} tokens, but block_size is {request.block_size}"
            )
        return queries, sequences.in_pages(*request.key_lengths, request.block_table, batch, key_sizes)
    if "T" in query.layout:
        keys = sequences.end_to_end(*request.key_lengths, key_sizes.length, may_be_padded=False)
    else:
        keys = sequences.in_rows(*request.key_lengths, key_sizes)
    if len(keys.lengths) != batch:
        raise ValueError(f"query has {batch} sequences, but key has {len(keys.lengths)}")
    return queries, keys


def _hiding(request: Request, inputs: Inputs, queries: Sequences, keys: Sequences) -> Hiding:
    query_sizes = inputs.query[0].sizes
    mode = request.sparse_mode
    mask = request.mask
    check_choice(mode, "sparse_mode", [masks.DEFAULT_MASK, masks.ALL_MASK, *masks.BY_RULE], [_TREE_MASK])
    if mask is None or not mask.size:
        if mode != masks.DEFAULT_MASK:
            raise ValueError(f"sparse_mode={mode} needs an atten_mask; without one, pass sparse_mode=0")
        return Hiding()
    if mode in masks.BY_RULE:
        _check_mask_type(mask)
        check_shape(mask, "atten_mask", masks.TRIANGLE, (1, *masks.TRIANGLE), (1, 1, *masks.TRIANGLE))
        return masks.by_rule(mask, mode, request.reach, query_sizes.length)

    batch = len(queries.lengths)
    most_queries = sequences.longest(queries, query_sizes)
    most_keys = sequences.longest(keys, inputs.value.sizes)
    leading: list[Pattern] = [(), (1,), (batch,), (1, 1), (batch, 1)]
    check_shape(mask, "atten_mask", *((*sizes, "Sq", "Skv") for sizes in leading))
    mask = on_host_if_known(mask).reshape(-1, 1, *mask.shape[-2:])
    _check_mask_covers(mask, most_queries, most_keys)
    return masks.by_mask(mask, mode, request.reach, most_queries, most_keys)


def _hiding_for_one_step(mask: AnyArray | None, keys: Sequences, key_sizes: Sizes) -> Hiding:
    """The mask's first axis is the batch here, even if it has only two."""
    if mask is None or not mask.size:
        return Hiding()
    batch = len(keys.lengths)
    leading: list[Pattern] = [(batch,), (batch, 1), (batch, 1, 1), (1,), (1, 1), (1, 1, 1)]
    check_shape(mask, "atten_mask", *((*sizes, "Skv") for sizes in leading))
    mask = mask.reshape(len(mask), 1, 1, mask.shape[-1])
    _check_mask_covers(mask, 1, sequences.longest(keys, key_sizes))
    return Hiding(mask=mask)


def _check_mask_type(mask: AnyArray) -> None:
    check_type(mask, "atten_mask", ("bool", "int8", "uint8"))


def _check_mask_covers(mask: AnyArray, queries: int | None, keys: int | None) -> None:
    """A mask may be larger than the scores, but it is never broadcast along them."""
    _check_mask_type(mask)
    rows, columns = mask.shape[-2:]
    if queries is not None and rows < queries:
        raise ValueError(f"atten_mask needs a row for each of {queries} queries, got {rows}")
    if keys is not None and columns < keys:
        raise ValueError(f"atten_mask needs a column for each of {keys} keys, got {columns}")
