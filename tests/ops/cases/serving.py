"""The cases of the 310P's attention, and of the two other operators that a server calls."""

import math

import einops
import numpy as np

from tests.ops.cases import Case, normal
from tests.ops.cases.attention import TABLE, TRIANGLE, from_pages, joined, softmax_of, split, weighted
from tests.support import needs_torch

SQUARE = TRIANGLE * np.float16(-10000)
STRIPS = einops.rearrange(SQUARE, "rows (strips columns) -> 1 strips rows columns", columns=16).copy()


def causal(qs, ks, vs, scale):
    outs = []
    for q, k, v in zip(qs, ks, vs, strict=True):
        queries, keys = q.shape[1], k.shape[1]
        is_later = needs_torch().ones(queries, keys, dtype=bool).triu(keys - queries + 1)
        weights, _, _ = softmax_of(q, k, is_later, scale)
        outs.append(weighted(weights, v))
    return joined(outs, "TND")


def flash_attention_v3(query, key, value, seq_len, scale_value, **_):
    return causal(*(split(x, "TND", None, seq_len.cumsum(0)) for x in (query, key, value)), scale_value)


def on_tiled_pages(query, key_cache, value_cache, block_table, context_lens, scale_value, **options):
    ks, vs = (
        from_pages(x.transpose(1, 2).flatten(2), options["num_kv_heads"], block_table, context_lens, "BSH")
        for x in (key_cache, value_cache)
    )
    ends = options["seq_len"].cumsum(0) if "seq_len" in options else range(1, len(query) + 1)
    return causal(split(query, "TND", None, ends), ks, vs, scale_value)


def top_k_top_p(logits, p, k):
    """One row and one token at a time."""
    rows = []
    for row, share, count in zip(logits, p, k, strict=True):
        row = row.masked_fill(row < row.topk(count).values[-1], -math.inf)
        probabilities = row.softmax(0).tolist()
        is_dropped = needs_torch().zeros(len(row), dtype=bool)
        total = 0
        for token in sorted(range(len(row)), key=probabilities.__getitem__)[:-1]:
            total += probabilities[token]
            is_dropped[token] = total <= 1 - share
        rows.append(row.masked_fill(is_dropped, -math.inf))
    return needs_torch().stack(rows)


def with_tiled_mask(torch_npu, mask, **arguments):
    torch_npu._npu_flash_attention_v3(mask=torch_npu.npu_format_cast(mask, 29), **arguments)
    return arguments["out"]


def halves(*shape, seed=0):
    return normal(*shape, dtype="float16", seed=seed)


# A head of 24 ends in the middle of a piece of 16.
HEADS = {"num_heads": 4, "num_kv_heads": 2, "scale_value": 0.3}
TOKENS = HEADS | {"query": halves(7, 4, 24), "out": halves(7, 4, 24, seed=1)}
TOKENS |= {"seq_len": np.int32([4, 1, 2])}
PAGES = {"key_cache": halves(6, 3, 16, 16), "value_cache": halves(6, 3, 16, 16, seed=1)}
PAGES |= {"block_table": TABLE, "context_lens": np.int32([34, 1, 20])}
PROMPTS = TOKENS | {"key": halves(7, 2, 24), "value": halves(7, 2, 24, seed=1), "mask": STRIPS}
CHUNKS = TOKENS | PAGES | {"mask": SQUARE}
STEP = HEADS | PAGES | {"query": halves(3, 4, 24), "out": halves(3, 4, 24, seed=1), "chip": "310P"}

CASES = [
    Case(
        "flash_attention_v3",
        PROMPTS,
        flash_attention_v3,
        on_device=with_tiled_mask,
        never_changed=("mask",),
        device_chip="310P",
    ),
    Case("paged_attention_splitfuse_v2", CHUNKS, on_tiled_pages, never_changed=("mask",), device_chip="310P"),
    Case("paged_attention on the 310P", STEP, on_tiled_pages, ("query", "key_cache"), is_slow=True),
    Case(
        "top_k_top_p",
        {"logits": halves(4, 50), "p": np.float16([0.9, 0.4, 1, 0]), "k": np.int32([50, 20, 3, 7])},
        top_k_top_p,
        ("logits",),
    ),
    Case(
        "matmul_add_fp32",
        {"x": normal(20, 3), "weight": normal(20, 5), "C": normal(3, 5, dtype="float32")},
        lambda x, weight, C: C + x.T @ weight,
    ),
]
