"""A tensor as text and as HTML. Neither raises, whatever a transformation has put in its leaf."""

import html
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxnpu._src.core.inputs import is_concrete
from jaxnpu._src.core.picture import picture
from jaxnpu._src.placement.buffers import on_host

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor

_LONGEST_UNFOLDED = 160  # characters of values that the HTML shows without a click


def as_text(t: "NpuTensor") -> str:
    fields = _fields(t)
    if fields is None:
        _, static = t._flatten()
        return f"NpuTensor(data={t.data!r}, static={static!r})"
    listed = ", ".join(f"{name}={value}" for name, value in fields.items())
    return f"NpuTensor({listed},\n{_values_as_text(t)})"


def as_html(t: "NpuTensor") -> str:
    fields = _fields(t)
    if fields is None:
        return f"<pre>{html.escape(as_text(t))}</pre>"
    fields |= {"origin_format": t.origin_format.name, "nbytes": t.nbytes}
    rows = "".join(
        f"<tr><th>{name}</th><td style='text-align:left'>{html.escape(str(value))}</td></tr>"
        for name, value in fields.items()
    )
    values = _values_as_text(t)
    open_attribute = " open" if len(values) <= _LONGEST_UNFOLDED else ""
    return (
        "<div><b>NpuTensor</b><div style='display:flex;flex-wrap:wrap;gap:2em;align-items:center'>"
        f"<table>{rows}</table>{picture(t._placement)}</div>"
        f"<details{open_attribute}><summary>values</summary><pre>{html.escape(values)}</pre></details></div>"
    )


def _fields(t: "NpuTensor") -> dict[str, object] | None:
    """Returns the attributes to show, or None if the leaf is no array that fits the placement."""
    try:
        fields: dict[str, object] = {"shape": t.shape, "dtype": t.dtype, "format": t.format.name}
    except (TypeError, ValueError, AttributeError):
        return None
    fields |= {"storage_sizes": t.storage_sizes, "strides": t.strides}
    if t.offset or t.base_sizes != t.shape:
        fields |= {"offset": t.offset, "base_sizes": t.base_sizes}
    return fields


def _values_as_text(t: "NpuTensor") -> str:
    """Prints the logical values, or says why they cannot be read."""
    data = t.data
    if not is_concrete(data):
        return "<traced>"
    if not isinstance(data, np.ndarray | jax.Array):
        return "<abstract>"
    if isinstance(data, jax.Array) and data.is_deleted():
        return "<donated>"
    if isinstance(data, jax.Array) and not data.is_fully_addressable:
        return "<spread over processes>"
    return np.array2string(on_host(t).values(), separator=", ")
