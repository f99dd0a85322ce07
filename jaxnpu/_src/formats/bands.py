"""Large NumPy arrays to and from FRACTAL_NZ and NC1HWC0, a band at a time.

Run step by step, a recipe makes one full-size copy to pad and another to permute, and both go through main
memory. Here the array is cut into *bands* of whole rows instead. A band stays in the cache while it is padded
and reordered, so the only large array is the result. A float16 [4000, 1000] matrix, for example, has 250 rows
of tiles of 32 KB each, and is moved in 32 bands of at most 8 of them.

The bands are shared between threads, since NumPy copies without holding the interpreter's lock.
"""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import is_tiling
from jaxnpu._src.formats.recipe import Recipe
from jaxnpu._src.formats.table import TILE_ROWS

# These sizes are in bytes. Many small matrices or images would spend their time in Python.
_SMALLEST_ARRAY = 1 << 21
_SMALLEST_MATRIX = 1 << 18
_SMALLEST_IMAGE = 1 << 15
_MATRIX_BAND = 1 << 18
_IMAGE_BAND = 1 << 20
_WIDEST_ELEMENT = 8  # elements are moved as unsigned integers, and NumPy has none wider
_WIDEST_CHUNK = 32  # `take` has fast code for elements up to this width

_THREADS = min(4, os.cpu_count() or 1)  # more would only wait for memory


class _Band(NamedTuple):
    """Some rows of tiles in one matrix, or some rows of pixels in one image."""

    entry: Shape  # the index of the matrix or the image in its batch
    rows: slice


class _Mover(Protocol):
    """Fills `tiles` from `plain`, or the other way round."""

    def __call__(self, plain: np.ndarray, tiles: np.ndarray, *, to_tiles: bool) -> None: ...


def in_bands(recipe: Recipe, x: np.ndarray) -> np.ndarray | None:
    """Runs the recipe on `x` if it is a large cast to or from these two formats, and otherwise gives None."""
    if x.nbytes < _SMALLEST_ARRAY or x.itemsize > _WIDEST_ELEMENT:
        return None
    tile = _mover(recipe, x.itemsize)
    move = tile or _mover(recipe.inverse(), x.itemsize)
    if move is None:
        return None

    source = x.view(f"u{x.itemsize}")
    result = np.empty(recipe.sizes, source.dtype)
    if tile:
        move(plain=source, tiles=result, to_tiles=True)
    else:
        move(plain=result, tiles=source, to_tiles=False)
    return result.view(x.dtype)


def _mover(tiling: Recipe, itemsize: int) -> _Mover | None:
    """Picks the function for a recipe that tiles large matrices or large images."""
    shape = tiling.shape
    has_large_matrices = len(shape) > 1 and math.prod(shape[-2:]) * itemsize >= _SMALLEST_MATRIX
    if has_large_matrices and is_tiling(tiling, Format.FRACTAL_NZ):
        return _move_matrices
    has_large_images = len(shape) == 4 and math.prod(shape[1:]) * itemsize >= _SMALLEST_IMAGE
    if has_large_images and is_tiling(tiling, Format.NC1HWC0):
        return _move_images
    return None


def _cut_into_bands(batch: Shape, rows: int, band_height: int) -> list[_Band]:
    return [
        _Band(entry, slice(top, min(top + band_height, rows)))
        for entry in np.ndindex(batch)
        for top in range(0, rows, band_height)
    ]


def _in_threads(work: Callable[[Sequence[_Band]], None], bands: list[_Band]) -> None:
    """Calls `work` once in each thread, with an equal share of neighbouring bands."""
    count = min(_THREADS, len(bands))
    edges = [len(bands) * part // count for part in range(count + 1)]
    shares = [bands[start:stop] for start, stop in itertools.pairwise(edges)]
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(work, shares))  # reading the results raises what a thread raised


def _move_matrices(plain: np.ndarray, tiles: np.ndarray, *, to_tiles: bool) -> None:
    """Copies between `plain` [..., rows, columns] and `tiles` [..., across, down, 16, C0].

    A padded band is [rows, across, C0] in plain order and [across, rows, C0] in tiles, so only two axes are
    swapped. Each run of C0 elements is moved as a few opaque *chunks*, by one `take` between two scratch
    arrays. Every band has the same shape, so the index for that is worked out once.
    """
    *batch, across, down, _, c0 = tiles.shape
    columns = plain.shape[-1]
    run_bytes = c0 * tiles.itemsize
    band_height = min(down, max(1, _MATRIX_BAND // (TILE_ROWS * across * run_bytes)))  # in tiles
    band_rows = band_height * TILE_ROWS

    chunk = np.dtype(f"V{math.gcd(run_bytes, _WIDEST_CHUNK)}")
    source_runs = (band_rows, across) if to_tiles else (across, band_rows)
    source_chunks = np.arange(band_rows * across * run_bytes // chunk.itemsize).reshape(*source_runs, -1)
    order = source_chunks.swapaxes(0, 1).ravel()

    def work(bands: Sequence[_Band]) -> None:
        padded = np.zeros((band_rows, across * c0), tiles.dtype)
        tiled = np.zeros((across, band_height, TILE_ROWS, c0), tiles.dtype)
        padded_chunks = padded.reshape(-1).view(chunk)
        tiled_chunks = tiled.reshape(-1).view(chunk)
        for entry, band in bands:
            values = plain[entry][band.start * TILE_ROWS : band.stop * TILE_ROWS]
            stored = tiles[entry][:, band]
            # A matrix's last band may be shorter than the scratch arrays.
            rows = len(values)
            height = stored.shape[1]
            # No index wraps. In its default mode, `take` would copy once more.
            if to_tiles:
                padded[:rows, :columns] = values
                padded[rows:] = 0
                padded_chunks.take(order, out=tiled_chunks, mode="wrap")
                stored[...] = tiled[:, :height]
            else:
                tiled[:, :height] = stored
                tiled_chunks.take(order, out=padded_chunks, mode="wrap")
                values[...] = padded[:rows, :columns]

    _in_threads(work, _cut_into_bands(tuple(batch), down, band_height))


def _move_images(plain: np.ndarray, tiles: np.ndarray, *, to_tiles: bool) -> None:
    """Copies between `plain` [N, C, H, W] and `tiles` [N, C1, H, W, C0].

    Each copy is arranged so that NumPy's inner loop runs over pixels, and not over a block's few channels.
    """
    images, blocks, height, width, c0 = tiles.shape
    channels = plain.shape[1]
    whole_blocks, last_channels = divmod(channels, c0)
    band_height = max(1, _IMAGE_BAND // (blocks * width * c0 * tiles.itemsize))

    def work(bands: Sequence[_Band]) -> None:
        for entry, band in bands:
            image = plain[entry][:, band]  # [C, rows, W]
            stored = tiles[entry][:, band]  # [C1, rows, W, C0]
            if to_tiles:
                stored[whole_blocks:] = 0
                for place in range(min(c0, channels)):
                    at_this_place = image[place::c0]  # one channel of each block that has so many
                    stored[: len(at_this_place), ..., place] = at_this_place
            else:
                in_blocks = image[: whole_blocks * c0].reshape(whole_blocks, c0, *image.shape[1:])
                in_blocks[...] = np.moveaxis(stored[:whole_blocks], -1, 1)
                image[whole_blocks * c0 :] = np.moveaxis(stored[-1, ..., :last_channels], -1, 0)

    _in_threads(work, _cut_into_bands((images,), height, band_height))
