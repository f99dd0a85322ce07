"""A slice plan."""

from typing import TYPE_CHECKING

from jaxnpu._src.base.shapes import ceil_div
from jaxnpu._src.plot.canvas import new_figure
from jaxnpu._src.random.plan import SlicePlan
from jaxnpu._src.views.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_BARS = 16


def plan(plan: SlicePlan) -> "Figure":
    """The stretch of memory that each block covers. Many blocks are drawn in groups.

    Args:
      plan: the result of `slice_plan`.

    Returns:
      A matplotlib figure.

    Raises:
      TypeError: if it is something else.
      ImportError: if matplotlib is not installed.

    >>> len(npu.plot.plan(npu.random.slice_plan((3, 2**28), "float32")).axes[0].patches)
    2
    """
    if not isinstance(plan, SlicePlan):
        raise TypeError(f"plan must come from npu.random.slice_plan, got {type(plan).__name__}")
    together = ceil_div(len(plan), _MOST_BARS)
    firsts = range(0, len(plan), together)
    title = f"{plan.dtype} {plan.shape}: {len(plan)} block{'s' * (len(plan) > 1)}"
    figure = new_figure(9, 1.3 + 0.3 * len(firsts), title)
    axes, names = figure.subplots(), []
    for at, first in enumerate(firsts):
        blocks = plan[first : first + together]
        end = max(block.offset + View(block.shape, block.strides).span for block in blocks)
        axes.barh(at, end - blocks[0].offset, left=blocks[0].offset, color=f"C{at % 2}")
        name = f"block {first}" if len(blocks) == 1 else f"blocks {first} to {first + len(blocks) - 1}"
        names.append(f"{name}: {sum(block.numel for block in blocks):,} from {blocks[0].offset:,}")
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_xlabel("offset, in elements")
    axes.invert_yaxis()
    return figure
