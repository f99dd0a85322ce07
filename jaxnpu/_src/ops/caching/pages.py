"""Where a token lies in a paged cache.

A cache has P pages of `block` tokens each. Slot s is row `s % block` of page `s // block`. A plain page is
[block, N, D]. A tiled page is [N * D / C0, block, C0]: a token is cut into pieces of 32 bytes, and the first
pieces of all tokens come first.
"""

from dataclasses import dataclass

import numpy as np

from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.ops.arguments import Array, Cache, Written
from jaxnpu._src.ops.checks import FLOATS, check_shape, check_type, known
from jaxnpu._src.ops.stored import Index

# All that any chip moves. CANN's kernels for the 910B take only float16, bfloat16 and int8.
CACHE_TYPES = (*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "float8_e5m2", "float8_e4m3fn")
_PIECE_BYTES = 32


@dataclass(frozen=True)
class Pages:
    """How a cache is paged.

    Attributes:
      count: how many pages it has.
      block: how many tokens a page holds.
      is_tiled: whether the pages are tiled.
    """

    count: int
    block: int
    is_tiled: bool

    @property
    def slots(self) -> int:
        return self.count * self.block

    def shape(self, token_shape: Shape, dtype: np.dtype) -> Shape:
        """The shape of a cache for tokens [N, D]."""
        heads, width = token_shape
        if not self.is_tiled:
            return (self.count, self.block, heads, width)
        c0 = piece_size(dtype)
        return (self.count, heads * width // c0, self.block, c0)

    def index(self, pages: Array, rows: Array) -> Index:
        """What picks whole tokens from such a cache: [T, N, D], or [T, N * D / C0, C0] from a tiled one."""
        return (pages, slice(None), rows) if self.is_tiled else (pages, rows)


def piece_size(dtype: np.dtype) -> int:
    """C0: how many elements a piece of a tiled token has."""
    return _PIECE_BYTES // dtype.itemsize


def pages_of(key_cache: Cache, value_cache: Cache, *, is_tiled: bool) -> Pages:
    """The paging that two caches share, once their types and shapes are checked."""
    caches = {"key_cache": key_cache, "value_cache": value_cache}
    count: int | str = "P"  # the first cache may have any, and the second must have the same
    block: int | str = "block"
    for name, cache in caches.items():
        check_type(cache, name, CACHE_TYPES)
        if is_tiled:
            check_shape(cache, f"a tiled {name}", [count, "N * D / C0", block, piece_size(cache.dtype)])
        else:
            check_shape(cache, name, [count, block, "N", "D"])
        warn_unless_row_major(cache, name)
        count = cache.shape[0]
        block = cache.shape[2 if is_tiled else 1]
    return Pages(int(count), int(block), is_tiled)


def warn_unless_row_major(cache: Cache, name: str) -> None:
    """The kernels find a token's bytes from the shape alone, so a format that moves them would go wrong."""
    if not cache.is_row_major:
        warn(
            f"{name} is {cache.format.name} with shape {list(cache.shape)}. Its values are used here, but "
            "the card would take its bytes as row-major: keep it in ND, or give it last sizes that make one "
            "whole column of tiles"
        )


def check_slots(slots: Array, name: str, count: int) -> None:
    """Refuses known slots that lie past the last of `count`, or that repeat. Each row is checked by itself.

    Negative slots are skipped, and so may repeat.
    """
    values = known(slots)
    if values is None or not values.size:
        return
    if values.max() >= count:
        raise ValueError(f"{name} must be below {count}, the size of the cache; got {values.max()}")
    ordered = np.sort(values, axis=-1)
    later = ordered[..., 1:]
    repeated = later[(later == ordered[..., :-1]) & (later >= 0)]
    if repeated.size:
        raise ValueError(
            f"{name} has {repeated[0]} more than once, and which token the card would keep is undefined; "
            "give -1 to a token that is only padding"
        )


def with_tokens(cache: Written, pages: Pages, slots: Array, tokens: Array) -> Written:
    """The cache with `tokens` [T, N, D] at `slots` [T], but for those that are negative."""
    shape = pages.shape(tokens.shape[1:], tokens.dtype)
    if pages.is_tiled:
        _, pieces, _, c0 = shape
        tokens = tokens.reshape(len(tokens), pieces, c0)
    index = pages.index(slots // pages.block, slots % pages.block)
    return cache.put_as(shape, index, tokens, keep=slots >= 0)
