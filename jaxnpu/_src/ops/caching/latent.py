"""The caches of multi-head latent attention (ops-transformer, posembedding/kv_rms_norm_rope_cache)."""

from typing import NamedTuple

import numpy as np

from jaxnpu._src.base.arrays import is_jax
from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.ops.arguments import Array, Written
from jaxnpu._src.ops.caching.pages import Pages, check_slots, piece_size, warn_unless_row_major, with_tokens
from jaxnpu._src.ops.calls import operator
from jaxnpu._src.ops.checks import (
    HALF_FLOATS,
    INDICES,
    check_choice,
    check_shape,
    check_type,
    known,
    refuse_left_out,
)
from jaxnpu._src.ops.primitives import (
    as_indices,
    divided,
    namespace,
    narrowed,
    spread,
    unwritten_unless,
    widened,
)
from jaxnpu._src.ops.rotary import is_950, rotated
from jaxnpu._src.placement.chips import DEFAULT_CHIP, ChipLike

_LATENT_WIDTH = 512  # both widths are fixed, except on the 950
_ROPE_WIDTH = 64


class _Mode(NamedTuple):
    """What a `cache_mode` means.

    Attributes:
      is_paged: whether the caches are pages that all sequences share, and not one run of rows for each.
      is_tiled: whether the bytes of a page are tiled.
      by_page: whether `index` has a number for each page of a sequence, and not for each token.
    """

    is_paged: bool = True
    is_tiled: bool = False
    by_page: bool = False


_MODES = {
    "Norm": _Mode(is_paged=False),
    "PA": _Mode(),
    "PA_BNSD": _Mode(),
    "PA_NZ": _Mode(is_tiled=True),
    "PA_BLK_BNSD": _Mode(by_page=True),
    "PA_BLK_NZ": _Mode(is_tiled=True, by_page=True),
}


class _Target(NamedTuple):
    """One of the two caches, with its scale, their names, and the width of its tokens."""

    cache: Written
    name: str
    scale: Array | None
    scale_name: str
    width: int


@operator
def kv_rmsnorm_rope_cache(
    kv: Array,
    gamma: Array,
    cos: Array,
    sin: Array,
    index: Array,
    k_cache: Written,
    ckv_cache: Written,
    *,
    k_rope_scale: Array | None = None,
    c_kv_scale: Array | None = None,
    k_rope_offset: Array | None = None,
    c_kv_offset: Array | None = None,
    v: Array | None = None,
    epsilon: float = 1e-5,
    cache_mode: str = "Norm",
    is_output_kv: bool = False,
    chip: ChipLike = DEFAULT_CHIP,
) -> tuple[Written, Written, Array, Array]:
    """Caches `c = rms_norm(kv[..., :512], gamma)` and `k = interleave_rope(kv[..., 512:], cos, sin)`.

    It computes each in float32 and rounds once. An int8 cache gets `rint(scale * the unrounded value)`,
    saturated.

    Args:
      kv: [B, 1, S, 512 + 64], in float16 or bfloat16. The 950 takes other widths too.
      gamma: [512], of the same type.
      cos, sin: [B, 1, S, 64], of the same type. Their S may be 1 on the 950, and elsewhere in the modes
        "Norm", "PA" and "PA_BNSD" without scales.
      index: where the tokens go, as `cache_mode` says. None may repeat, and a negative one is skipped.
      k_cache: for `k`, in the type of `kv`, or in int8 if it has a scale.
      ckv_cache: the same for `c`.
      k_rope_scale, c_kv_scale: float32 [64] and [512], or with a 1 before that. "Norm" takes them only on the
        950, which also takes [1].
      k_rope_offset, c_kv_offset, v: not modelled.
      epsilon: what is added to the mean of the squares.
      cache_mode: with "Norm", a cache is [B, 1, L, D], and `index` has [B, S] positions on its axis L. With
        "PA" or "PA_BNSD", a cache is [P, block, 1, D], and `index` has [B * S] slots. With "PA_BLK_BNSD",
        each sequence fills pages from their first row, and `index` has a slot in each: [B * ceil(S / block)].
        "PA_NZ" and "PA_BLK_NZ" keep that shape, but write the bytes of a page as [D / C0, block, C0], where
        C0 elements are 32 bytes.
      is_output_kv: whether to return `k` and `c`. They are unwritten without it, and always with "Norm".
      chip: the chip whose limits to follow.

    Returns:
      (k_cache, ckv_cache, k, c): the new caches, which torch_npu writes in place, and [B, 1, S, 64] and
      [B, 1, S, 512] in the type of `kv`.

    Raises:
      ValueError, TypeError: if the shapes or the types are not so, or a known index repeats or is too large.
      NotImplementedError: for an offset, `v`, or a cache in float8.

    >>> kv, gamma = np.full((1, 1, 1, 576), 3, np.float16), np.full(512, 2, np.float16)
    >>> cos = np.ones((1, 1, 1, 64), np.float16)
    >>> caches = np.zeros((1, 1, 2, 64), np.float16), np.zeros((1, 1, 2, 512), np.float16)
    >>> k_cache, ckv_cache, _, _ = npu.ops.kv_rmsnorm_rope_cache(kv, gamma, cos, 0 * cos, [[1]], *caches)
    >>> k_cache[0, 0, :, 0].tolist(), ckv_cache[0, 0, :, 0].tolist()
    ([0.0, 3.0], [0.0, 2.0])
    """
    refuse_left_out(k_rope_offset=k_rope_offset, c_kv_offset=c_kv_offset, v=v)
    check_choice(cache_mode, "cache_mode", list(_MODES))
    mode = _MODES[cache_mode]
    on_950 = is_950(chip)
    _check_inputs(kv, gamma, cos, sin, on_950=on_950)
    k_target = _Target(k_cache, "k_cache", k_rope_scale, "k_rope_scale", cos.shape[-1])
    c_target = _Target(ckv_cache, "ckv_cache", c_kv_scale, "c_kv_scale", len(gamma))
    if not on_950:
        _check_910b_has_kernel(
            cache_mode, kv, cos, has_scale=k_rope_scale is not None or c_kv_scale is not None
        )
    pages = _pages_of(k_cache, kv, mode)
    for target in (k_target, c_target):
        _check_types(target, kv.dtype, on_950=on_950)
        _check_cache(target, pages, mode)
    slots = _slots(index, kv, pages, mode)

    latent = widened(kv[..., : c_target.width])
    mean_square = (latent * latent).mean(axis=-1, keepdims=True)
    root = namespace(kv).sqrt(mean_square + np.float32(epsilon))
    c = divided(latent, root) * spread(gamma, kv)
    k = rotated(widened(kv[..., c_target.width :]), widened(cos), widened(sin), "interleave-half")

    is_returned = np.bool_(is_output_kv and mode.is_paged)
    return (
        with_tokens(k_cache, pages, slots, _as_tokens(k, k_target)),
        with_tokens(ckv_cache, pages, slots, _as_tokens(c, c_target)),
        unwritten_unless(is_returned, narrowed(k, kv.dtype)),
        unwritten_unless(is_returned, narrowed(c, kv.dtype)),
    )


def _as_tokens(x: Array, target: _Target) -> Array:
    """float32 values [B, 1, S, D] as [B * S, 1, D], in the type of their cache."""
    batch, _, length, width = x.shape
    tokens = x.reshape(batch * length, 1, width)
    if target.scale is None:
        return narrowed(tokens, target.cache.dtype)
    xp = namespace(x)
    codes = xp.clip(xp.rint(tokens * spread(target.scale, tokens)), -128, 127)
    return codes.astype(np.int8)


def _pages_of(k_cache: Written, kv: Array, mode: _Mode) -> Pages:
    """The paging of the caches. Without pages, the rows of each sequence lie as one page would."""
    if mode.is_paged:
        check_shape(k_cache, "k_cache", ["P", "block", 1, "D"])
        return Pages(k_cache.shape[0], k_cache.shape[1], mode.is_tiled)
    check_shape(k_cache, "k_cache", [len(kv), 1, "L", "D"])
    return Pages(len(kv), k_cache.shape[2], is_tiled=False)


def _slots(index: Array, kv: Array, pages: Pages, mode: _Mode) -> Array:
    """[B * S]: the slot of each token, or a negative number if it is skipped."""
    xp = namespace(kv)
    batch, _, length, _ = kv.shape
    per_sequence = ceil_div(length, pages.block) if mode.by_page else length
    check_type(index, "index", INDICES)
    if index.size != batch * per_sequence:  # the card asks for no particular shape
        each = "page" if mode.by_page else "token"
        raise ValueError(
            f"index must have {batch} * {per_sequence} numbers, one for each {each} of each sequence; "
            f"got shape {list(index.shape)}"
        )
    index = as_indices(index, "index", in_jax=is_jax(kv))
    _check_index(index, (batch, per_sequence), pages, mode)
    index = index.reshape(batch, per_sequence)

    if not mode.is_paged:
        page_starts = np.arange(batch, dtype=np.int32)[:, None] * pages.block
        is_inside = (index >= 0) & (index < pages.block)
        return xp.where(is_inside, page_starts + index, -1).ravel()
    if mode.by_page:
        token = np.arange(length, dtype=np.int32)
        page = index[:, token // pages.block] // pages.block
        return (page * pages.block + token[None] % pages.block).ravel()
    return index.ravel()


def _check_index(index: Array, shape: tuple[int, int], pages: Pages, mode: _Mode) -> None:
    values = known(index)
    if values is None:
        return
    if not mode.is_paged:
        check_slots(values.reshape(shape), "index", pages.block)
    elif mode.by_page:
        check_slots(values.ravel() // pages.block, "index // block", pages.count)
    else:
        check_slots(values.ravel(), "index", pages.slots)


def _check_inputs(kv: Array, gamma: Array, cos: Array, sin: Array, *, on_950: bool) -> None:
    check_type(kv, "kv", HALF_FLOATS)
    for name, array in {"gamma": gamma, "cos": cos, "sin": sin}.items():
        check_type(array, name, (kv.dtype,))
    check_shape(kv, "kv", ["B", 1, "S", "D" if on_950 else _LATENT_WIDTH + _ROPE_WIDTH])
    check_shape(gamma, "gamma", ["Dc" if on_950 else _LATENT_WIDTH])
    batch, _, length, width = kv.shape
    rope_width = width - len(gamma)
    if rope_width <= 0 or rope_width % 2:
        raise ValueError(
            f"kv must be wider than gamma by an even number, got widths {width} and {len(gamma)}"
        )
    check_shape(cos, "cos", [batch, 1, length, rope_width], [batch, 1, 1, rope_width])
    check_shape(sin, "sin", cos.shape)


def _check_910b_has_kernel(cache_mode: str, kv: Array, cos: Array, *, has_scale: bool) -> None:
    mode = _MODES[cache_mode]
    if has_scale and not mode.is_paged:
        raise ValueError("cache_mode='Norm' takes scales only on the 950; use a paged mode, such as 'PA'")
    if cos.shape[2] != kv.shape[2] and (has_scale or mode.is_tiled or mode.by_page):
        raise ValueError(
            f"with scales or cache_mode={cache_mode!r}, only the 950 broadcasts cos and sin: "
            f"expand them from 1 position to {kv.shape[2]}"
        )


def _check_types(target: _Target, dtype: np.dtype, *, on_950: bool) -> None:
    """Checks the type of a cache, and its scale."""
    cache, name, scale, scale_name, width = target
    if scale is None:
        check_type(cache, f"without {scale_name}, {name}", (dtype,))
        return
    if on_950 and cache.dtype.name in ("float8_e5m2", "float8_e4m3fn"):
        raise NotImplementedError(f"a {name} in {cache.dtype} is not modelled; int8 is")
    check_type(cache, f"with {scale_name}, {name}", ("int8",))
    check_type(scale, scale_name, ("float32",))
    shapes = [[width], [1, width], [1]] if on_950 else [[width], [1, width]]
    check_shape(scale, scale_name, *shapes)


def _check_cache(target: _Target, pages: Pages, mode: _Mode) -> None:
    cache, name, _, _, width = target
    if mode.is_paged:
        check_shape(cache, name, [pages.count, pages.block, 1, width])
    else:
        check_shape(cache, name, [pages.count, 1, pages.block, width])
    if mode.is_tiled and width % piece_size(cache.dtype):
        raise ValueError(
            f"the last size of a tiled {name} must be a multiple of {piece_size(cache.dtype)}, got {width}"
        )
    warn_unless_row_major(cache, name)
