"""Writes of keys and values into paged caches (ops-transformer, attention/scatter_pa_kv_cache; and ATB's)."""

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.ops.arguments import Array, Written
from jaxnpu._src.ops.caching.pages import Pages, check_slots, pages_of, piece_size, with_tokens
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import INDICES, check_choice, check_shape, check_type, refuse_left_out
from jaxnpu._src.ops.primitives import as_indices


@operator
def scatter_pa_kv_cache(
    key: Array,
    value: Array,
    key_cache: Written,
    value_cache: Written,
    slot_mapping: Array,
    *,
    compress_lens: Array | None = None,
    compress_seq_offsets: Array | None = None,
    seq_lens: Array | None = None,
    cache_mode: str | None = "PA_NZ",
) -> tuple[Written, Written]:
    """Writes each token to its slot in two paged caches. Slot s is row `s % block` of page `s // block`.

    It only moves values, and rounds nothing.

    Args:
      key: [T, N, Dk], in float16, bfloat16 or int8. torch_npu's manual adds float32, float8 and the other
        integers of up to 32 bits, for which CANN has kernels only on the 950.
      value: [T, N, Dv], in one of those types.
      key_cache: pages in the type of `key`, shaped as `cache_mode` says.
      value_cache: as many pages of as many rows, in the type of `value`.
      slot_mapping: [T] slots, in int32 or int64, of which none repeats. A negative one skips its token.
      compress_lens, compress_seq_offsets, seq_lens: for compressed caches, which are not modelled.
      cache_mode: with "PA_NZ" a cache is [P, N * D / C0, block, C0], where C0 elements are 32 bytes. With
        "Norm" or None it is [P, block, N, D].

    Returns:
      The new (key_cache, value_cache). torch_npu writes them in place, and returns nothing.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known slot repeats or is too large. A
        traced slot that is too large is skipped.
      NotImplementedError: if an argument for compression is given.

    >>> tokens, cache = np.int8([[[7]], [[8]], [[9]]]), np.zeros((2, 2, 1, 1), np.int8)
    >>> slots = [3, -1, 0]
    >>> keys, values = npu.ops.scatter_pa_kv_cache(tokens, -tokens, cache, cache, slots, cache_mode="Norm")
    >>> keys.ravel().tolist(), values.ravel().tolist()
    ([9, 0, 0, 7], [-9, 0, 0, -7])
    """
    refuse_left_out(compress_lens=compress_lens, compress_seq_offsets=compress_seq_offsets, seq_lens=seq_lens)
    check_choice(cache_mode, "cache_mode", ["PA_NZ", "Norm", None])
    is_tiled = cache_mode == "PA_NZ"
    if is_tiled and key_cache.shape[2:] == key.shape[1:] and key.shape[-1:] != (piece_size(key.dtype),):
        raise ValueError(
            f"key_cache has shape {list(key_cache.shape)}, which is [P, block, N, D], but cache_mode is "
            "'PA_NZ', as it is by default; pass cache_mode='Norm'"
        )
    pages = pages_of(key_cache, value_cache, is_tiled=is_tiled)
    _check_tokens(key, value, key_cache, value_cache, pages)
    slots = _as_slots(slot_mapping, "slot_mapping", key, pages)
    return with_tokens(key_cache, pages, slots, key), with_tokens(value_cache, pages, slots, value)


@operator
def reshape_and_cache(
    key: Array, value: Array, key_cache: Written, value_cache: Written, slot_indices: Array
) -> tuple[Written, Written]:
    """ATB's form of `scatter_pa_kv_cache`, in which the format of the caches gives the mode.

    It only moves values, and rounds nothing.

    Args:
      key: [T, N, Dk], in a type that `scatter_pa_kv_cache` takes.
      value: [T, N, Dv].
      key_cache: [P, block, N, Dk], in the type of `key`. If both caches are tensors in FRACTAL_NZ, it is
        [P, N * Dk / C0, block, C0], where C0 elements are 32 bytes.
      value_cache: the same for `value`.
      slot_indices: [T] slots, of which none repeats. A negative one skips its token.

    Returns:
      The new (key_cache, value_cache). torch_npu writes them in place, and returns nothing.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known slot repeats or is too large.

    >>> token = np.arange(32, dtype=np.float16).reshape(1, 1, 32)
    >>> cache = npu.zeros((1, 2, 16, 16), "float16", format="NZ")
    >>> keys, _ = npu.ops.reshape_and_cache(token, token, cache, cache, [5])
    >>> keys.format.name, keys[0, :, 5, :2].tolist()
    ('FRACTAL_NZ', [[0.0, 1.0], [16.0, 17.0]])
    """
    is_tiled = key_cache.format == value_cache.format == Format.FRACTAL_NZ
    pages = pages_of(key_cache, value_cache, is_tiled=is_tiled)
    _check_tokens(key, value, key_cache, value_cache, pages)
    slots = _as_slots(slot_indices, "slot_indices", key, pages)
    return with_tokens(key_cache, pages, slots, key), with_tokens(value_cache, pages, slots, value)


def _check_tokens(key: Array, value: Array, key_cache: Written, value_cache: Written, pages: Pages) -> None:
    check_shape(key, "key", ["T", "N", "Dk"])
    check_shape(value, "value", [*key.shape[:2], "Dv"])
    for name, tokens, cache in [("key", key, key_cache), ("value", value, value_cache)]:
        check_type(tokens, name, (cache.dtype,))
        _, heads, width = tokens.shape
        if pages.is_tiled and heads * width % piece_size(tokens.dtype):
            raise ValueError(
                f"for a tiled cache, N * D of {name} must be a multiple of {piece_size(tokens.dtype)}; "
                f"got shape {list(tokens.shape)}"
            )
        check_shape(cache, f"{name}_cache", pages.shape((heads, width), tokens.dtype))


def _as_slots(slots: Array, name: str, key: Array, pages: Pages) -> Array:
    """The slots of the tokens of `key` as int32, once they are checked."""
    if slots.size:  # an empty list has no type of its own
        check_type(slots, name, INDICES)
    check_shape(slots, name, [len(key)])
    slots = as_indices(slots, name, in_jax=is_jax(key))
    check_slots(slots, name, pages.slots)
    return slots
