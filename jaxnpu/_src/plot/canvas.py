"""The figure that every picture starts from. It is made without pyplot, so no global state changes."""

import functools
import io
from typing import TYPE_CHECKING, Any

from jaxnpu._src.base.arrays import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

PADDING = "#d9d9d9"


@functools.cache
def _figure_class() -> Any:
    class Picture(require("matplotlib.figure", "plot").Figure):  # type: ignore[misc]
        def _repr_png_(self) -> bytes:
            """A notebook shows a plain figure only once pyplot has been loaded."""
            self.savefig(buffer := io.BytesIO(), format="png")
            return buffer.getvalue()

    return Picture


def new_figure(width: float, height: float, title: str) -> "Figure":
    figure = _figure_class()(figsize=(width, height), dpi=90, layout="constrained")
    figure.suptitle(title, fontsize=11)
    return figure


def colours(name: str) -> "Colormap":
    """A colour map that shows NaN as padding."""
    return require("matplotlib", "plot").colormaps[name].with_extremes(bad=PADDING)


def label(axes: "Axes", title: str, x: str, y: str) -> None:
    axes.set_title(title, fontsize=9)
    axes.set(xlabel=x, ylabel=y)
    axes.locator_params(integer=True, min_n_ticks=1)
