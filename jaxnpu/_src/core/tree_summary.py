"""A table of where each leaf of a tree would lie."""

import html
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jaxnpu._src.base.arrays import PackedBase
from jaxnpu._src.base.dtypes import byte_count, element_type
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import printable
from jaxnpu._src.core.inputs import is_float0
from jaxnpu._src.core.trees import is_array, is_one_leaf, path_name
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.placement.buffers import padded_shape, placement_of
from jaxnpu._src.placement.descriptor import Placement

_HEADER = ("path", "shape", "type", "format", "bytes", "padding", "advice")
_NUMBERS = ("bytes", "padding")


class Row(NamedTuple):
    path: str
    shape: Shape
    dtype: str
    format: Format
    nbytes: int
    padding_bytes: int
    advice: str


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a table, in text and in a notebook."""

    rows: tuple[Row, ...]

    def _cells(self) -> list[tuple[str, ...]]:
        def sizes(nbytes: int, padding: int) -> tuple[str, str]:
            return f"{nbytes:,}", f"{padding / (nbytes or 1):.1%}"

        total = sizes(sum(row.nbytes for row in self.rows), sum(row.padding_bytes for row in self.rows))
        body = [
            (printable(path), str(shape), dtype, format.name, *sizes(nbytes, padding), advice)
            for path, shape, dtype, format, nbytes, padding, advice in self.rows
        ]
        return [_HEADER, *body, ("total", "", "", "", *total, "")]

    def __repr__(self) -> str:
        columns = [
            [(cell.rjust if column[0] in _NUMBERS else cell.ljust)(max(map(len, column))) for cell in column]
            for column in zip(*self._cells(), strict=True)
        ]
        return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            sides = ("right" if name in _NUMBERS else "left" for name in _HEADER)
            parts = zip(sides, map(html.escape, cells), strict=True)
            return "".join(f"<{tag} style='text-align:{side}'>{text}</{tag}>" for side, text in parts)

        header, *body = self._cells()
        rows = "".join(f"<tr>{line('td', cells)}</tr>" for cells in body)
        return f"<table><thead><tr>{line('th', header)}</tr></thead><tbody>{rows}</tbody></table>"


def summary(tree: Any) -> Summary:
    """Each array's and tensor's path, shape, type, format, bytes on the device and padding, with advice.

    Args:
      tree: any pytree. No values are read, so the result of `jax.eval_shape` will do.

    Returns:
      A value that prints as a table, and has the figures in `rows`.

    >>> npu.tree.summary({"w": npu.ones((5, 20), "float16", format="NZ"), "b": jnp.ones(20)})
    path   shape    type     format      bytes  padding  advice
    b      (20,)    float32  ND             80     0.0%
    w      (5, 20)  float16  FRACTAL_NZ  1,024    80.5%  some operators reject it: use ND, or (16, 32)
    total                                1,104    74.6%
    """
    rows = []
    for path, leaf in jax.tree.leaves_with_path(tree, is_leaf=is_one_leaf):
        x = leaf.data if isinstance(leaf, PackedBase) else leaf  # type: ignore[attr-defined]
        is_abstract = isinstance(x, jax.ShapeDtypeStruct) and not jax.dtypes.issubdtype(
            x.dtype, jax.dtypes.extended
        )
        if (is_array(x) or is_abstract) and not is_float0(x):
            placement, dtype = placement_of(x), element_type(x.dtype)
            descriptor, shape = placement.descriptor, placement.view.shape
            nbytes = byte_count(math.prod(descriptor.storage_sizes), dtype)
            padding = nbytes - byte_count(descriptor.elements, dtype)
            advice = _advice(placement)
            rows.append(Row(path_name(path), shape, dtype.name, descriptor.format, nbytes, padding, advice))
    return Summary(tuple(rows))


def _advice(placement: Placement) -> str:
    descriptor, view = placement
    if view.size < descriptor.elements:
        return f"a view that keeps a base of {descriptor.base_sizes} alive: clone it"
    if descriptor.format in NZ_FAMILY and descriptor.recipe().pads:
        return f"some operators reject it: use ND, or {padded_shape(descriptor)}"
    if math.prod(descriptor.storage_sizes) > 2 * descriptor.elements:
        return f"mostly padding: the same storage holds {padded_shape(descriptor)}"
    return ""
