"""Large NumPy arrays to and from FRACTAL_NZ and NC1HWC0, a band at a time.

A band stays in the cache while it is padded and reordered, so the only large array is the result. The bands
are shared between threads, since NumPy copies without holding the interpreter's lock.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout, recipe_for
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.formats.table import TILE_ROWS

_LARGE, _BAND = 1 << 21, 1 << 18  # bytes: of an array that is worth it, and of a band
_THREADS = min(4, os.cpu_count() or 1)  # more would only wait for memory

Band = tuple[tuple[int, ...], slice]  # a matrix or an image, and a range of its tile rows or pixels


def in_bands(recipe: Recipe, x: np.ndarray) -> np.ndarray | None:
    """The recipe's result, or None if that is no large cast of these two formats."""
    if x.nbytes < _LARGE or x.itemsize > 8:
        return None
    for tiling, to_tiles in ((recipe, True), (recipe.inverse(), False)):
        if move := _mover(tiling, x.itemsize):
            source = x.view(f"u{x.itemsize}")
            result = np.empty(recipe.sizes, source.dtype)
            move(source if to_tiles else result, result if to_tiles else source, to_tiles)
            return result.view(x.dtype)
    return None


def _mover(tiling: Recipe, itemsize: int) -> Callable[[np.ndarray, np.ndarray, bool], None] | None:
    """Matrices or images that are small themselves would spend their time in Python."""
    shape, c0 = tiling.shape, tiling.sizes[-1]
    is_large_matrix = len(shape) > 1 and math.prod(shape[-2:]) * itemsize >= _BAND
    if is_large_matrix and tiling == recipe_for(Layout(Format.FRACTAL_NZ, c0), shape):
        return _move_matrices
    if len(shape) == 4 and math.prod(shape[1:]) * itemsize >= _BAND // 8:
        return _move_images if tiling == recipe_for(Layout(Format.NC1HWC0, c0), shape) else None
    return None


def _share(work: Callable[[Sequence[Band]], None], bands: list[Band]) -> None:
    count = min(_THREADS, len(bands))
    edges = [len(bands) * part // count for part in range(count + 1)]
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(work, (bands[start:stop] for start, stop in itertools.pairwise(edges))))


def _bands(batch: tuple[int, ...], length: int, step: int) -> Iterator[Band]:
    for index, start in itertools.product(np.ndindex(batch), range(0, length, step)):
        yield index, slice(start, min(start + step, length))


def _move_matrices(plain: np.ndarray, tiles: np.ndarray, to_tiles: bool) -> None:
    """A tile's row is moved as one or two opaque elements, by an index that every band shares."""
    *batch, across, down, _, c0 = tiles.shape
    columns, width = plain.shape[-1], c0 * tiles.itemsize
    line = np.dtype(f"V{math.gcd(width, 32)}")  # `take` has fast code for up to 32 bytes
    height = min(down, max(1, _BAND // (TILE_ROWS * across * width)))
    grid = (height * TILE_ROWS, across) if to_tiles else (across, height * TILE_ROWS)
    order = np.arange(math.prod(grid) * width // line.itemsize).reshape(*grid, -1).swapaxes(0, 1).ravel()

    def work(bands: Sequence[Band]) -> None:
        rows = np.zeros((height * TILE_ROWS, across * c0), tiles.dtype)
        tiled = np.zeros((across, height, TILE_ROWS, c0), tiles.dtype)
        row_lines, tile_lines = (scratch.reshape(-1).view(line) for scratch in (rows, tiled))
        for index, band in bands:
            part, stored = plain[index][band.start * TILE_ROWS : band.stop * TILE_ROWS], tiles[index][:, band]
            if to_tiles:
                rows[: len(part), :columns], rows[len(part) :] = part, 0
                row_lines.take(order, out=tile_lines, mode="wrap")  # the default mode would copy once more
                stored[...] = tiled[:, : stored.shape[1]]
            else:
                tiled[:, : stored.shape[1]] = stored
                tile_lines.take(order, out=row_lines, mode="wrap")
                part[...] = rows[: len(part), :columns]

    _share(work, list(_bands(tuple(batch), down, height)))


def _move_images(plain: np.ndarray, tiles: np.ndarray, to_tiles: bool) -> None:
    """Each copy is arranged so that NumPy's inner loop runs over pixels, and not over a block's channels."""
    images, blocks, height, width, c0 = tiles.shape

    def work(bands: Sequence[Band]) -> None:
        for index, band in bands:
            image, stored = plain[index][:, band], tiles[index][:, band]
            whole, rest = divmod(len(image), c0)
            if to_tiles:
                stored[whole:] = 0
                for place in range(min(c0, len(image))):
                    stored[: whole + (place < rest), ..., place] = image[place::c0]
            else:
                in_blocks = image[: whole * c0].reshape(whole, c0, *image.shape[1:])
                in_blocks[...] = np.moveaxis(stored[:whole], -1, 1)
                image[whole * c0 :] = np.moveaxis(stored[-1, ..., :rest], -1, 0)

    _share(work, list(_bands((images,), height, max(1, 4 * _BAND // (blocks * width * c0 * tiles.itemsize)))))
