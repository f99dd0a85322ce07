"""A tensor as text and as HTML. Neither raises, whatever a transformation has put in its leaf."""

import html
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxnpu._src.core.inputs import is_concrete
from jaxnpu._src.placement.buffers import on_host
from jaxnpu._src.placement.planes import Plane, plane_of

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor

_MOST_CELLS, _CELL = 64, 6  # along a side of the picture, and the pixels of each
_LONGEST_OPEN = 160  # characters. Longer values are folded away


def _fields(t: "NpuTensor") -> dict[str, object] | None:
    try:
        fields: dict[str, object] = {"shape": t.shape, "dtype": t.dtype, "format": t.format.name}
    except (TypeError, ValueError, AttributeError):
        return None
    fields |= {"storage_sizes": t.storage_sizes, "strides": t.strides}
    if t.offset or t.base_sizes != t.shape:
        fields |= {"offset": t.offset, "base_sizes": t.base_sizes}
    return fields


def _values(t: "NpuTensor") -> str:
    data = t.data
    if not (is_concrete(data) and isinstance(data, np.ndarray | jax.Array)):
        return "<abstract>" if is_concrete(data) else "<traced>"
    if isinstance(data, jax.Array) and (data.is_deleted() or not data.is_fully_addressable):
        return "<donated>" if data.is_deleted() else "<spread over processes>"
    return np.array2string(on_host(t).values(), separator=", ")


def as_text(t: "NpuTensor") -> str:
    if (fields := _fields(t)) is None:
        return f"NpuTensor(data={t.data!r}, static={t._flatten()[1]!r})"
    return f"NpuTensor({', '.join(f'{name}={value}' for name, value in fields.items())},\n{_values(t)})"


def as_html(t: "NpuTensor") -> str:
    if (fields := _fields(t)) is None:
        return f"<pre>{html.escape(as_text(t))}</pre>"
    fields |= {"origin_format": t.origin_format.name, "nbytes": t.nbytes}
    rows = "".join(
        f"<tr><th>{name}</th><td style='text-align:left'>{html.escape(str(value))}</td></tr>"
        for name, value in fields.items()
    )
    values = _values(t)
    shown = " open" if len(values) <= _LONGEST_OPEN else ""
    return (
        "<div><b>NpuTensor</b><div style='display:flex;flex-wrap:wrap;gap:2em;align-items:center'>"
        f"<table>{rows}</table>{_picture(t)}</div>"
        f"<details{shown}><summary>values</summary><pre>{html.escape(values)}</pre></details></div>"
    )


def _picture(t: "NpuTensor") -> str:
    """The plane that `plot.layout` draws. It sets no text colour or background, and so suits any theme."""
    if not t._placement.descriptor.elements or not t.base_sizes:
        return ""
    plane = plane_of(t._placement, _MOST_CELLS)
    rows, columns = plane.rows, plane.columns
    cell = min(_CELL * _MOST_CELLS // max(plane.address.shape), 2 * _CELL) or 1
    # Each tile stands a little apart from the one before.
    y, x = (
        cell * (at := np.arange(len(side.shown))) + 4 * np.searchsorted(side.borders[1:], at, side="right")
        for side in (rows, columns)
    )
    bars = "".join(
        f"<rect x='{x[start]}' y='{y[row]}' width='{(stop - start) * cell - 1}' height='{cell - 1}' {paint}/>"
        for row, start, stop, paint in _bars(plane)
    )
    sides = ", ".join(
        f"{way}: {side.name}" for way, side in (("down", rows), ("across", columns)) if side.name
    )
    notes = [
        f"Cells of {plane.caption}{', first and last parts' * bool(plane.is_gap.any())}; {sides}.",
        f"A bar is unbroken in memory: violet is address {np.nanmin(plane.address):,.0f}, "
        f"and orange {np.nanmax(plane.address):,.0f}.",
        "Grey is padding." * bool((np.isnan(plane.address) & ~plane.is_gap).any()),
        "Pale is outside the view." * (not plane.in_view.all()),
    ]
    return (
        f"<div style='max-width:30em'><svg width='{x[-1] + cell}' height='{y[-1] + cell}'>{bars}</svg><br>"
        f"<small>{' '.join(notes)}</small></div>"
    )


def _bars(plane: Plane) -> Iterator[tuple[int, int, int, str]]:
    """The row, the columns and the paint of each run of cells that is unbroken in memory, or is padding."""
    drawn, gaps = np.unique(plane.address[~np.isnan(plane.address)]), plane.is_gap
    for row, (address, seen, gap) in enumerate(zip(plane.address, plane.in_view, gaps, strict=True)):
        both_empty = np.isnan(address[1:]) & np.isnan(address[:-1]) & (gap[1:] == gap[:-1])
        joined = ((np.diff(address) == 1) & (seen[1:] == seen[:-1])) | both_empty
        edges = {0, *(np.flatnonzero(~joined) + 1), *plane.columns.borders, len(address)}
        edges |= set() if plane.columns.tile else set(range(0, len(address), 4))  # so that the colour changes
        for start, stop in itertools.pairwise(sorted(edges)):
            if np.isnan(address[start]):
                paint = "fill='grey' opacity='0.35'"
            else:
                hue = 260 - 230 * np.searchsorted(drawn, address[start]) // max(1, len(drawn) - 1)
                paint = f"fill='hsl({hue},65%,55%)'" + " opacity='0.25'" * (not seen[start])
            if not gap[start]:
                yield row, start, stop, paint
