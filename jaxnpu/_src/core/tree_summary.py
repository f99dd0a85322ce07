"""A table of where each leaf of a tree would lie."""

import html
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jaxnpu._src.base.arrays import AnyArray, PackedBase
from jaxnpu._src.base.dtypes import byte_count, element_type
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import printable
from jaxnpu._src.core.inputs import is_float0
from jaxnpu._src.core.trees import is_array, is_one_leaf, path_name
from jaxnpu._src.formats.ids import NZ_FAMILY, Format
from jaxnpu._src.placement.buffers import padded_shape, placement_of
from jaxnpu._src.placement.descriptor import Placement

_HEADER = ("path", "shape", "type", "format", "bytes", "padding", "advice")
_RIGHT_ALIGNED = ("bytes", "padding")


class Row(NamedTuple):
    """The figures of one leaf. `nbytes` is its whole storage on the device, `padding_bytes` included."""

    path: str
    shape: Shape
    dtype: str
    format: Format
    nbytes: int
    padding_bytes: int
    advice: str


@dataclass(frozen=True, repr=False)
class Summary:
    """The figures of each leaf of a tree. It prints as a table, in text and in a notebook."""

    rows: tuple[Row, ...]

    def _table(self) -> list[tuple[str, ...]]:
        """Returns the text of each cell: the header, a line for each row, and the total."""
        table: list[tuple[str, ...]] = [_HEADER]
        for row in self.rows:
            sizes = _size_cells(row.nbytes, row.padding_bytes)
            table.append(
                (printable(row.path), str(row.shape), row.dtype, row.format.name, *sizes, row.advice)
            )
        nbytes = sum(row.nbytes for row in self.rows)
        padding_bytes = sum(row.padding_bytes for row in self.rows)
        table.append(("total", "", "", "", *_size_cells(nbytes, padding_bytes), ""))
        return table

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(_text_line(cells, widths) for cells in table)

    def _repr_html_(self) -> str:
        header, *body = self._table()
        head = _html_line(header, tag="th")
        lines = "".join(_html_line(cells, tag="td") for cells in body)
        return f"<table><thead>{head}</thead><tbody>{lines}</tbody></table>"


def _size_cells(nbytes: int, padding_bytes: int) -> tuple[str, str]:
    """Spells a count of bytes, and the share of them that is padding."""
    share = padding_bytes / (nbytes or 1)
    return f"{nbytes:,}", f"{share:.1%}"


def _text_line(cells: tuple[str, ...], widths: list[int]) -> str:
    aligned = [
        cell.rjust(width) if column in _RIGHT_ALIGNED else cell.ljust(width)
        for column, cell, width in zip(_HEADER, cells, widths, strict=True)
    ]
    return "  ".join(aligned).rstrip()


def _html_line(cells: tuple[str, ...], *, tag: str) -> str:
    elements = []
    for column, cell in zip(_HEADER, cells, strict=True):
        side = "right" if column in _RIGHT_ALIGNED else "left"
        elements.append(f"<{tag} style='text-align:{side}'>{html.escape(cell)}</{tag}>")
    return f"<tr>{''.join(elements)}</tr>"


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
        array = leaf.data if isinstance(leaf, PackedBase) else leaf  # type: ignore[attr-defined]
        if _holds_numbers(array):
            rows.append(_row(path_name(path), array))
    return Summary(tuple(rows))


def _holds_numbers(x: object) -> bool:
    """Whether it is an array or a tensor, or the shape and type of one, and neither keys nor float0."""
    if is_float0(x):
        return False
    if isinstance(x, jax.ShapeDtypeStruct):
        return not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)
    return is_array(x)


def _row(path: str, array: AnyArray) -> Row:
    placement = placement_of(array)
    descriptor, view = placement
    dtype = element_type(array.dtype)
    nbytes = byte_count(math.prod(descriptor.storage_sizes), dtype)
    return Row(
        path=path,
        shape=view.shape,
        dtype=dtype.name,
        format=descriptor.format,
        nbytes=nbytes,
        padding_bytes=nbytes - byte_count(descriptor.elements, dtype),
        advice=_advice(placement),
    )


def _advice(placement: Placement) -> str:
    """Says what is wasteful or risky about a placement, if anything is."""
    descriptor, view = placement
    if view.size < descriptor.elements:
        return f"a view that keeps a base of {descriptor.base_sizes} alive: clone it"
    if descriptor.format in NZ_FAMILY and descriptor.recipe().pads:
        return f"some operators reject it: use ND, or {padded_shape(descriptor)}"
    if math.prod(descriptor.storage_sizes) > 2 * descriptor.elements:
        return f"mostly padding: the same storage holds {padded_shape(descriptor)}"
    return ""
