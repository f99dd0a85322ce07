"""Hypothesis strategies and chex-style assertions. The strategies need the `testing` extra."""

from jaxnpu._src.testing.assertions import assert_layout_invariant, assert_tensors_close, assert_tensors_equal
from jaxnpu._src.testing.kernels import assert_kernel_matches
from jaxnpu._src.testing.strategies import formats, packed_sequences, shapes, tensors, view_chains, views

__all__ = [
    "assert_kernel_matches",
    "assert_layout_invariant",
    "assert_tensors_close",
    "assert_tensors_equal",
    "formats",
    "packed_sequences",
    "shapes",
    "tensors",
    "view_chains",
    "views",
]
