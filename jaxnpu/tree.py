"""Trees of parameters, in which a tensor or a packed sequence is one leaf."""

from jaxnpu._src.core.tree_summary import summary
from jaxnpu._src.core.trees import format_cast, like, logical, map, to_arrays

__all__ = ["format_cast", "like", "logical", "map", "summary", "to_arrays"]
