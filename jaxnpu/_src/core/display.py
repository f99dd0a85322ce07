"""A tensor as text and as HTML. Neither raises, whatever a transformation has put in its leaf."""

import html

import jax
import numpy as np

from jaxnpu._src.core.attributes import Attributes
from jaxnpu._src.core.inputs import is_concrete
from jaxnpu._src.formats.table import TILE_ROWS
from jaxnpu._src.placement.buffers import on_host

_MAP_ROWS, _MAP_COLUMNS, _CELL = 48, 64, 9


def _fields(t: Attributes) -> dict[str, object] | None:
    try:
        fields: dict[str, object] = {"shape": t.shape, "dtype": t.dtype, "format": t.format.name}
    except (TypeError, ValueError, AttributeError):
        return None
    fields |= {"storage_sizes": t.storage_sizes, "strides": t.strides}
    if t.offset or t.base_sizes != t.shape:
        fields |= {"offset": t.offset, "base_sizes": t.base_sizes}
    return fields


def _values(t: Attributes) -> str:
    data = t.data
    if not (is_concrete(data) and isinstance(data, np.ndarray | jax.Array)):
        return "<abstract>" if is_concrete(data) else "<traced>"
    if isinstance(data, jax.Array) and (data.is_deleted() or not data.is_fully_addressable):
        return "<donated>" if data.is_deleted() else "<spread over processes>"
    return np.array2string(on_host(t).values(), separator=", ")


def as_text(t: Attributes) -> str:
    if (fields := _fields(t)) is None:
        return f"NpuTensor(data={t.data!r}, static={t._flatten()[1]!r})"
    return f"NpuTensor({', '.join(f'{name}={value}' for name, value in fields.items())},\n{_values(t)})"


def as_html(t: Attributes) -> str:
    if (fields := _fields(t)) is None:
        return f"<pre>{html.escape(as_text(t))}</pre>"
    fields |= {"origin_format": t.origin_format.name, "nbytes": t.nbytes}
    rows = "".join(
        f"<tr><th>{name}</th><td style='text-align:left'>{html.escape(str(value))}</td></tr>"
        for name, value in fields.items()
    )
    return (
        "<div><b>NpuTensor</b><div style='display:flex;flex-wrap:wrap;gap:2em;align-items:center'>"
        f"<table>{rows}</table>{_memory_map(t)}</div><pre>{html.escape(_values(t))}</pre></div>"
    )


def _memory_map(t: Attributes) -> str:
    """The corner of the last two axes, each run of cells that is unbroken in memory shaded by its address."""
    if t.ndim == 0 or t.size == 0:
        return ""
    rows, columns = (1, *t.shape)[-2:]
    height, width = min(rows, _MAP_ROWS), min(columns, _MAP_COLUMNS)
    index = (*[0] * t.ndim, *np.indices((height, width)))[-t.ndim :]
    places = t._placement.locate(index).reshape(height, width)
    hues = 260 - 220 * (places - places.min()) // max(1, np.ptp(places))
    cells = []
    for row in range(height):
        breaks = np.flatnonzero((np.diff(places[row]) != 1) | (np.arange(1, width) % TILE_ROWS == 0)) + 1
        for start, stop in zip((0, *breaks), (*breaks, width), strict=True):
            cells.append(
                f"<rect x='{start * _CELL}' y='{row * _CELL}' width='{(stop - start) * _CELL - 1}' "
                f"height='{_CELL - 1}' fill='hsl({hues[row, start]},65%,55%)'/>"
            )
    return (
        f"<div><svg width='{width * _CELL}' height='{height * _CELL}'>{''.join(cells)}</svg><br>"
        f"<small>First {height} x {width} cells by address: violet {places.min()}, orange {places.max()}. "
        "A bar is unbroken in memory.</small></div>"
    )
