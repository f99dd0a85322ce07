"""Attention's operands, which are read and written in the layout that the caller has them in.

A layout spells its axes: B is the batch, S a position in a sequence, N the head, and D a place in the head.
H is N and D merged. T is a position among sequences that lie end to end. In a paged cache, B is the page.
In a tiled page, H is cut into pieces: F is the piece, and C a place in it.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxnpu._src.base.arrays import AnyArray, plain_array
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.ops.checks import check_shape, known
from jaxnpu._src.ops.primitives import namespace, widened
from jaxnpu._src.ops.stored import Index, Stored

STATIC = {"static": True}  # marks a field that is no array, for when JAX takes its class as a pytree
PIECE = 16  # the size of C
TILED_PAGES = "BFSC"


class Sizes(NamedTuple):
    """An operand's sizes, whatever its layout. `batch` is 1 in a layout that has no B."""

    batch: int
    length: int
    heads: int
    width: int

    def in_layout(self, layout: str) -> Shape:
        by_letter = {
            "B": self.batch,
            "S": self.length,
            "T": self.length,
            "N": self.heads,
            "D": self.width,
            "H": self.heads * self.width,
            "F": self.heads * self.width // PIECE,
            "C": PIECE,
        }
        return tuple(by_letter[letter] for letter in layout)


class Place(NamedTuple):
    """Where some consecutive tokens of one sequence lie in an operand.

    Attributes:
      batch: their index on the axis B: one for all, or [tokens] pages.
      rows: their index on the axis S or T: a slice, or [tokens].
      exists: [tokens] booleans, if the last few may be past the sequence's end.
    """

    batch: AnyArray
    rows: slice | AnyArray
    exists: AnyArray | None


@dataclass(frozen=True)
class Operand:
    """The query, the key, the value, or another array with a vector for each token and head.

    Attributes:
      values: an array, a tensor, or a `Stored` on the host.
    """

    values: Any
    layout: str = field(metadata=STATIC)
    sizes: Sizes = field(metadata=STATIC)

    def index(self, place: Place) -> Index:
        by_letter = {"B": place.batch, "S": place.rows, "T": place.rows}
        return tuple(by_letter.get(letter, slice(None)) for letter in self.layout)

    def read(self, place: Place) -> AnyArray:
        """The tokens at a place as float32 [N, tokens, D], with zeros for any that do not exist."""
        index = self.index(place)
        if isinstance(self.values, Stored):
            picked = self.values.take(index)
        else:
            picked = plain_array(self.values[index])
        tile = widened(picked)
        if "D" not in self.layout:
            tile = tile.reshape(len(tile), self.sizes.heads, self.sizes.width)
        if not self._picks_heads_first(place):
            tile = tile.swapaxes(0, 1)
        if place.exists is None:
            return tile
        # The rest of a page may hold NaN, which a weight of 0 would not remove.
        return namespace(tile).where(place.exists[None, :, None], tile, 0)

    def as_picked(self, place: Place, tile: AnyArray) -> AnyArray:
        """An [N, tokens, D] tile in the shape that indexing at the place gives."""
        if self._picks_heads_first(place):
            return tile
        tile = tile.swapaxes(0, 1)
        if self.layout == TILED_PAGES:
            return tile.reshape(len(tile), -1, PIECE)
        return tile.reshape(len(tile), -1) if "H" in self.layout else tile

    def _picks_heads_first(self, place: Place) -> bool:
        """An array of rows and an index on B put the tokens first, if an axis lies between the two."""
        if self.layout == "BNSD":
            return isinstance(place.rows, slice)
        return self.layout[0] == "N"


def as_operand(x: Any, name: str, layout: str, heads: int) -> Operand:
    """An argument, whose shape is checked against its layout and its number of heads."""
    check_shape(x, name, [heads if letter == "N" else letter for letter in layout])
    by_letter = dict(zip(layout, x.shape, strict=True))
    if "H" in layout and by_letter["H"] % heads:
        raise ValueError(f"{name}'s last size must be a multiple of its {heads} heads, got {list(x.shape)}")
    length = by_letter["T" if "T" in layout else "S"]
    width = by_letter["H"] // heads if "H" in layout else by_letter["D"]
    return Operand(x, layout, Sizes(by_letter.get("B", 1), length, heads, width))


def operand_with(x: Any, name: str, layout: str, sizes: Sizes) -> Operand:
    """An argument whose sizes are fixed by the others."""
    check_shape(x, name, sizes.in_layout(layout))
    return Operand(x, layout, sizes)


def on_host_if_known(x: AnyArray) -> AnyArray:
    """Under `jit`, whatever is made from a JAX array is traced, and could no longer be checked."""
    values = known(x)
    return x if values is None else values


def check_groups(heads: int, key_heads: int) -> None:
    if heads < 1 or key_heads < 1 or heads % key_heads:
        raise ValueError(
            "the query's heads must be a positive multiple of the key's, so that each key head serves a "
            f"group of them; got {heads} and {key_heads}"
        )
