"""The figure that every picture starts from. It is made without pyplot, so no global state changes."""

import functools
import io
from typing import TYPE_CHECKING, Any

from jaxnpu._src.base.arrays import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

_PADDING_COLOUR = "#d9d9d9"


@functools.cache
def _figure_class() -> Any:
    """Defines the class of the figures on first use, since its base is in matplotlib, which is optional."""

    class Picture(require("matplotlib.figure", "plot").Figure):  # type: ignore[misc]
        def _repr_png_(self) -> bytes:
            """Lets a notebook show the figure. A plain one is shown only once pyplot has been loaded."""
            buffer = io.BytesIO()
            self.savefig(buffer, format="png")
            return buffer.getvalue()

    return Picture


def new_figure(title: str, *, width: float, height: float) -> "Figure":
    """Makes an empty figure, whose size is given in inches."""
    figure = _figure_class()(figsize=(width, height), dpi=90, layout="constrained")
    figure.suptitle(title, fontsize=11)
    return figure


def colours(name: str) -> "Colormap":
    """A colour map that shows NaN as padding."""
    return require("matplotlib", "plot").colormaps[name].with_extremes(bad=_PADDING_COLOUR)


def label(axes: "Axes", title: str, *, x: str, y: str) -> None:
    """Names a panel and its two axes, and keeps the ticks at whole numbers."""
    axes.set_title(title, fontsize=9)
    axes.set(xlabel=x, ylabel=y)
    axes.locator_params(integer=True, min_n_ticks=1)
