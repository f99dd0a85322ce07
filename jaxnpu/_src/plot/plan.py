"""A slice plan, as a bar for the memory of each block."""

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
    blocks_per_bar = ceil_div(len(plan), _MOST_BARS)
    firsts = range(0, len(plan), blocks_per_bar)
    noun = "blocks" if len(plan) > 1 else "block"
    title = f"{plan.dtype} {plan.shape}: {len(plan)} {noun}"
    figure = new_figure(title, width=9, height=1.3 + 0.3 * len(firsts))
    axes = figure.subplots()

    captions = []
    for bar, first in enumerate(firsts):
        blocks = plan[first : first + blocks_per_bar]
        start = blocks[0].offset
        end = max(block.offset + View(block.shape, block.strides).span for block in blocks)
        axes.barh(bar, end - start, left=start, color=f"C{bar % 2}")  # two colours in turn
        name = f"block {first}" if len(blocks) == 1 else f"blocks {first} to {first + len(blocks) - 1}"
        elements = sum(block.numel for block in blocks)
        captions.append(f"{name}: {elements:,} from {start:,}")
    axes.set_yticks(range(len(captions)), captions, fontsize=8)
    axes.set_xlabel("offset, in elements")
    axes.invert_yaxis()
    return figure
