"""Pictures of layouts, slice plans, packed batches and errors. Needs the `plot` extra."""

from jaxnpu._src.plot.errors import errors
from jaxnpu._src.plot.layout import layout
from jaxnpu._src.plot.packing import packing
from jaxnpu._src.plot.plan import plan

__all__ = ["errors", "layout", "packing", "plan"]
