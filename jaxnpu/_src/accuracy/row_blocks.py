"""The layout that a kernel leaves if it tiles each block of rows alone, and stores one after the other.

That happens when each core, or each turn of a loop, copies its rows out as though they were the whole
matrix. The last block may be shorter than the others, so no single `Recipe` can express this layout.

Here the second block starts after all 4 tiles of the first. In plain FRACTAL_NZ, row 32 would be at 512:

>>> int(RowBlocks((48, 32), height=32, c0=16).locate((32, 0)))
1024
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxnpu._src.base.shapes import Shape, ceil_div, ravel
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.ids import Format
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import TILE_ROWS

_MOST_TILES = 16  # in the height of a block, unless it is a power of two or an equal share
_MOST_SHARES = 8


def usual_heights(rows: int) -> list[int]:
    """Lists the heights of blocks that a kernel might choose. Blocks of one tile are FRACTAL_ZZ."""
    whole_tiles = {TILE_ROWS * tiles for tiles in range(2, _MOST_TILES + 1)}
    powers_of_two = {2**power for power in range(rows.bit_length())}
    equal_shares = {rows // shares for shares in range(2, _MOST_SHARES + 1) if rows % shares == 0}
    return sorted(
        height for height in whole_tiles | powers_of_two | equal_shares if TILE_ROWS < height < rows
    )


def _padded(size: Any, unit: int) -> Any:
    return ceil_div(size, unit) * unit


@dataclass(frozen=True)
class RowBlocks:
    """Matrices of `shape`, in blocks of `height` rows that are each in FRACTAL_NZ. It acts as a `Recipe`."""

    shape: Shape
    height: int
    c0: int

    def __str__(self) -> str:
        return f"blocks of {self.height} rows, each tiled alone as {self._layout}"

    @property
    def _layout(self) -> Layout:
        return Layout(Format.FRACTAL_NZ, self.c0)

    @property
    def _width(self) -> int:
        return int(_padded(self.shape[-1], self.c0))

    @property
    def _block_size(self) -> int:
        """The stored elements of each block but the last."""
        return int(_padded(self.height, TILE_ROWS)) * self._width

    @property
    def sizes(self) -> Shape:
        """The number of matrices, and the stored elements of each."""
        whole_blocks, last_rows = divmod(self.shape[-2], self.height)
        last_size = _padded(last_rows, TILE_ROWS) * self._width
        return math.prod(self.shape[:-2]), whole_blocks * self._block_size + last_size

    @property
    def pads(self) -> bool:
        return math.prod(self.sizes) > math.prod(self.shape)

    def _rows_of(self, block: Any) -> Any:
        return np.minimum(self.height, self.shape[-2] - block * self.height)

    def _strip_size(self, block: Any) -> Any:
        """The stored elements of one column of tiles in a block."""
        return _padded(self._rows_of(block), TILE_ROWS) * self.c0

    def locate(self, index: tuple[Any, ...]) -> Any:
        """The flat position at which an element ends up. Takes integers, or arrays of them."""
        matrix = ravel(index[:-2], self.shape[:-2])
        block, row = divmod(index[-2], self.height)
        strip, column = divmod(index[-1], self.c0)
        in_block = strip * self._strip_size(block) + row * self.c0 + column
        return matrix * self.sizes[1] + block * self._block_size + in_block

    def source_of(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Undoes `locate`: gives the flat position that each place came from, and whether it holds any."""
        *_, rows, columns = self.shape
        matrix, in_matrix = np.divmod(places, self.sizes[1])
        block, in_block = np.divmod(in_matrix, self._block_size)
        strip, in_strip = np.divmod(in_block, self._strip_size(block))
        row = in_strip // self.c0
        column = strip * self.c0 + in_strip % self.c0
        is_element = (matrix < self.sizes[0]) & (row < self._rows_of(block)) & (column < columns)
        return (matrix * rows + block * self.height + row) * columns + column, is_element

    def lay_out(self, x: np.ndarray) -> np.ndarray:
        """Makes the flat buffer of `x`."""
        buffer = np.empty(self.sizes, x.dtype)
        for block, top in enumerate(range(0, self.shape[-2], self.height)):
            rows = x[..., top : top + self.height, :]
            tiles = run(self._layout.recipe(rows.shape, x.dtype), rows)
            start = block * self._block_size
            buffer[:, start : start + self._block_size] = tiles.reshape(len(buffer), -1)
        return buffer.ravel()
