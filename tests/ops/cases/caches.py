"""The formulas move one token at a time, and share no arithmetic of indices with the operators."""

import numpy as np

from tests.ops.cases import Case, normal
from tests.ops.cases.rotary import angles, interleave_rope
from tests.support import labels, needs_torch


def with_tokens(cache, slots, tokens, is_tiled):
    cache = cache.clone()
    by_token = cache.transpose(1, 2) if is_tiled else cache
    for slot, token in zip(slots, tokens, strict=True):
        if slot >= 0:
            page, row = divmod(int(slot), by_token.shape[1])
            by_token[page, row] = token.reshape(by_token.shape[2:])
    return cache


def scatter_pa_kv_cache(key, value, key_cache, value_cache, slot_mapping, cache_mode="PA_NZ"):
    is_tiled = cache_mode == "PA_NZ"
    return with_tokens(key_cache, slot_mapping, key, is_tiled), with_tokens(
        value_cache, slot_mapping, value, is_tiled
    )


def reshape_and_cache(slot_indices, **arguments):
    return scatter_pa_kv_cache(slot_mapping=slot_indices, cache_mode="Norm", **arguments)


def gather_pa_kv_cache(
    key_cache, value_cache, block_tables, seq_lens, key, value, seq_offset=None, is_seq_lens_cumsum=False
):
    lengths = seq_lens.diff() if is_seq_lens_cumsum else seq_lens

    def gathered(cache, old):
        tokens = []
        for b, length in enumerate(lengths):
            skipped = 0 if seq_offset is None else seq_offset[b] // cache.shape[1]
            pages = block_tables[b, skipped:].clamp(max=len(cache) - 1)  # unused columns may hold anything
            tokens += cache[pages].flatten(0, 1)[:length]
        return needs_torch().stack([*tokens, *old[len(tokens) :]])

    return gathered(key_cache, key), gathered(value_cache, value)


def scatter_nd_update(x, indices, updates):
    x = x.clone()
    for at in np.ndindex(indices.shape[:-1]):
        if indices[at][0] >= 0:
            x[tuple(indices[at])] = updates[at]
    return x


def kv_rmsnorm_rope_cache(
    kv,
    gamma,
    cos,
    sin,
    index,
    k_cache,
    ckv_cache,
    k_rope_scale=None,
    c_kv_scale=None,
    cache_mode="Norm",
    is_output_kv=False,
):
    latent, rest = kv.split([len(gamma), cos.shape[-1]], -1)
    c = latent * (latent.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * gamma
    k = interleave_rope(rest, cos, sin)

    def written(cache, x, scale):
        if scale is not None:
            x = (x * scale).round().clamp(-128, 127).to(cache.dtype)
        cache = cache.clone()
        count, block = cache.shape[:2]
        rows = cache
        if cache_mode.endswith("NZ"):
            rows = cache.view(count, -1, block, 16 if scale is None else 32).transpose(1, 2)
        for b, s in np.ndindex(len(kv), kv.shape[2]):
            at = int(index.view(len(kv), -1)[b, s // block if "BLK" in cache_mode else s])
            if at < 0:
                continue
            if cache_mode == "Norm":
                rows[b, 0, at] = x[b, 0, s]
            else:
                row = s % block if "BLK" in cache_mode else at % block
                rows[at // block, row] = x[b, 0, s].view(rows.shape[2:])
        return cache

    outputs = (k, c) if is_output_kv else (k.detach() * np.nan, c.detach() * np.nan)
    return written(k_cache, k, k_rope_scale), written(ckv_cache, c, c_kv_scale), *outputs


SLOTS = np.array([21, -1, 3, 47, -1])
CACHES = ("key_cache", "value_cache")
MOVED = ("key", "value", *CACHES)


def tokens(dtype="bfloat16"):
    return {"key": normal(5, 2, 16, dtype=dtype), "value": normal(5, 2, 24, dtype=dtype)}


def plain_caches(block, dtype="bfloat16"):
    pages = 48 // block
    return {
        "key_cache": normal(pages, block, 2, 16, dtype=dtype),
        "value_cache": normal(pages, block, 2, 24, dtype=dtype),
    }


TILED_CACHES = {"key_cache": normal(3, 2, 16, 16), "value_cache": normal(3, 3, 16, 16)}
TO_GATHER = {
    "block_tables": np.int32([[7, 2, -1], [99, 99, 99], [5, 0, 11]]),
    "key": normal(13, 2, 16),
    "value": normal(13, 2, 24),
}
TO_UPDATE = {
    "x": normal(4, 5, 6),
    "indices": np.array([[[3, 0], [1, 4]], [[0, 0], [3, 1]]]),
    "updates": normal(2, 2, 6),
}


def latent_case(name, index, pages, length=3, widths=(512, 64), dtype="bfloat16", is_slow=True, **options):
    """`pages` is the shape of a cache, less its last size."""
    latent, rope = widths
    arguments = {"kv": normal(2, 1, length, latent + rope, dtype=dtype), "gamma": normal(latent, dtype=dtype)}
    arguments |= angles(2, 1, length, rope, dtype=dtype) | {"index": np.array(index)} | options
    for cache, scale, width in [("k_cache", "k_rope_scale", rope), ("ckv_cache", "c_kv_scale", latent)]:
        arguments[cache] = (
            labels((*pages, width), np.int8) if scale in options else normal(*pages, width, dtype=dtype)
        )
    is_quantised = "k_rope_scale" in options or "c_kv_scale" in options
    return Case(
        f"kv_rmsnorm_rope_cache {name}".strip(),
        arguments,
        kv_rmsnorm_rope_cache,
        gradients=() if is_quantised else ("kv", "gamma", "cos", "sin", "k_cache", "ckv_cache"),
        codes_off_by=1,
        never_tiled=("k_cache", "ckv_cache"),
        is_slow=is_slow,
    )


SIX_SLOTS = [9, 0, -1, 4, 5, 11]
SCALES = {
    "k_rope_scale": 40 * normal(64, dtype="float32"),
    "c_kv_scale": 40 * normal(1, 512, dtype="float32"),
}

CASES = [
    Case(
        "scatter_pa_kv_cache", tokens() | TILED_CACHES | {"slot_mapping": SLOTS}, scatter_pa_kv_cache, MOVED
    ),
    Case(
        "scatter_pa_kv_cache in plain pages",
        tokens("float32") | plain_caches(4, "float32") | {"slot_mapping": SLOTS, "cache_mode": None},
        scatter_pa_kv_cache,
        MOVED,
        never_tiled=CACHES,
        is_slow=True,
    ),
    Case(
        "reshape_and_cache",
        tokens("float16") | plain_caches(4, "float16") | {"slot_indices": np.int32(SLOTS)},
        reshape_and_cache,
        MOVED,
        never_tiled=CACHES,
    ),
    Case(
        "gather_pa_kv_cache",
        plain_caches(4) | TO_GATHER | {"seq_lens": np.int32([5, 0, 6]), "seq_offset": np.int32([3, 0, 7])},
        gather_pa_kv_cache,
        MOVED,
        never_tiled=CACHES,
    ),
    Case(
        "gather_pa_kv_cache by running sums",
        plain_caches(4) | TO_GATHER | {"seq_lens": np.array([0, 4, 4, 13]), "is_seq_lens_cumsum": True},
        gather_pa_kv_cache,
        never_tiled=CACHES,
        is_slow=True,
    ),
    Case("scatter_nd_update_", TO_UPDATE, scatter_nd_update, ("x", "updates")),
    Case(
        "scatter_nd_update_ with padding",
        {
            "x": labels((4, 3), np.int8),
            "indices": np.int32([[2], [-1]]),
            "updates": -labels((2, 3), np.int8),
            "chip": "950",
        },
        scatter_nd_update,
        is_slow=True,
    ),
    Case(
        "scatter_nd_update",
        {
            "x": normal(4, 5, dtype="float32"),
            "indices": np.array([[3, 0], [1, 4]]),
            "updates": np.float32([7, 8]),
        },
        scatter_nd_update,
        ("x", "updates"),
    ),
    latent_case("", SIX_SLOTS, (3, 4, 1), cache_mode="PA_NZ", is_output_kv=True, is_slow=False),
    latent_case("without pages", [[4, 0, -1], [4, 1, 2]], (2, 1, 5), dtype="float16"),
    latent_case("in plain pages", SIX_SLOTS, (3, 4, 1), cache_mode="PA_BNSD"),
    latent_case("in int8", SIX_SLOTS, (3, 4, 1), cache_mode="PA_NZ", is_output_kv=True, **SCALES),
    latent_case("with one scale", SIX_SLOTS, (3, 4, 1), cache_mode="PA", c_kv_scale=SCALES["c_kv_scale"]),
    latent_case("by pages", [8, 1, -1, 4], (3, 4, 1), length=6, cache_mode="PA_BLK_BNSD"),
    latent_case(
        "by tiled pages",
        [8, 0, 12, 4],
        (4, 4, 1),
        length=6,
        widths=(32, 16),
        cache_mode="PA_BLK_NZ",
        chip="950",
    ),
]
