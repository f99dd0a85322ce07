"""What a kernel under test takes and gives: its inputs as storages, and the goldens for its results."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxnpu._src.accuracy.compare import compare_buffers
from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.base.arrays import is_tensor
from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.dtypes import bit_width, element_type, is_integer
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.core.inputs import is_typed_key
from jaxnpu._src.core.trees import is_one_leaf
from jaxnpu._src.formats.executor import run
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.placement.allocation import place_default, place_in_layout
from jaxnpu._src.placement.buffers import HostBuffer, on_host
from jaxnpu._src.placement.descriptor import AnyPlacement


def as_list(one_or_several: Any) -> list[Any]:
    return list(one_or_several) if isinstance(one_or_several, list | tuple) else [one_or_several]


def _placement_for(shape: Shape, layout: Layout, dtype: np.dtype) -> AnyPlacement:
    """Places an array in `layout`. A vector, or a shape whose rank the format does not take, is row-major."""
    layout = layout.for_type(dtype)  # refuses a C0 that the format does not take, whatever the shape
    axes = layout.spec.logical
    rank = len(shape)
    is_lifted = axes == "NCHW" and layout.spec.tiled and rank < len(axes)
    takes_rank = axes.startswith("*") or rank == len(axes) or is_lifted
    if rank < 2 or not takes_rank:
        return place_default(shape)
    return place_in_layout(shape, layout, dtype)


def _stored(x: object, layout: Layout) -> HostBuffer:
    """Gives a tensor's own storage, or lays an array out with zero padding."""
    buffer = on_host(x, "an input")
    if is_tensor(x):
        return buffer
    placement = _placement_for(buffer.data.shape, layout, buffer.data.dtype)
    return HostBuffer(run(placement.descriptor.recipe(), buffer.data), placement)


def describe(placement: AnyPlacement, dtype: np.dtype) -> str:
    """Says how an array is stored, in words that complete "it is ..."."""
    descriptor, view = placement
    whole = f"{dtype} {descriptor.base_sizes} in {descriptor.layout}, stored as {descriptor.storage_sizes}"
    if placement.is_whole:
        return whole
    return f"a view with shape {view.shape}, strides {view.strides} and offset {view.offset} of {whole}"


class Arguments(NamedTuple):
    """The inputs, with their arrays and tensors stored on the host.

    Attributes:
      structure: the tree that they form.
      leaves: each leaf as it was given, under its place in that tree, such as "[0]".
      buffers: the storages of those leaves that are arrays or tensors.
    """

    structure: Any
    leaves: dict[str, object]
    buffers: dict[str, HostBuffer]

    @staticmethod
    def of(inputs: tuple[object, ...], layout: Layout) -> "Arguments":
        with_paths, structure = jax.tree.flatten_with_path(inputs, is_one_leaf)
        leaves = {jax.tree_util.keystr(path): leaf for path, leaf in with_paths}
        buffers = {name: _stored(leaf, layout) for name, leaf in leaves.items() if _is_array(leaf)}
        if not buffers:
            raise ValueError("inputs must hold at least one tensor or array")
        return Arguments(structure, leaves, buffers)

    def call(self, function: Callable[..., object], read: Callable[[HostBuffer], np.ndarray]) -> list[Any]:
        """Lists the results of a function. It gets a copy of what `read` takes from each storage."""
        copies = {name: np.array(read(buffer), order="C") for name, buffer in self.buffers.items()}
        leaves = self.leaves | copies
        results = function(*jax.tree.unflatten(self.structure, leaves.values()))
        return [] if results is None else as_list(results)

    def with_padding(self, names: Collection[str], fill: Callable[[np.dtype], np.ndarray]) -> "Arguments":
        """Fills the padding of the named inputs, with the value that `fill` gives for each one's type."""
        buffers = dict(self.buffers)
        for name in names:
            buffers[name] = buffers[name].with_padding(fill(buffers[name].data.dtype))
        return self._replace(buffers=buffers)


def _is_array(leaf: object) -> bool:
    """Whether an input has a storage. Scalars, types and random keys have a shape too, but are parameters."""
    is_parameter = isinstance(leaf, np.generic | np.dtype | type) or is_typed_key(leaf)
    return hasattr(leaf, "shape") and not is_parameter


class Golden(NamedTuple):
    """One of the reference's results, and the layout in which the kernel is to give it."""

    name: str
    values: np.ndarray
    layout: Layout

    def wrong_type(self, dtype: np.dtype, input_types: Collection[np.dtype]) -> str | None:
        """Says what is wrong with a result of this type, or gives None.

        A golden is often computed more precisely than the kernel. But a criterion follows the coarser type,
        so a result that is too narrow by mistake would relax it, and must not pass for that.
        """
        own = self.values.dtype
        is_meant = dtype in input_types or bit_width(own) >= 64  # NumPy's default width says nothing
        if dtype == own or (is_meant and _is_wider(own, than=dtype)):
            return None
        return f"{self.name} is {dtype}, but the reference gives {own}; convert one of them"

    def wrong_values(self, data: np.ndarray, judge: Judge) -> str | None:
        """Says what is wrong with the size or the values of a result's storage, or gives None."""
        placement = _placement_for(self.values.shape, self.layout, data.dtype)
        sizes = placement.descriptor.storage_sizes
        expected = on_host(self.values)
        wanted = describe(placement, data.dtype)
        if data.size != math.prod(sizes):
            problem = f"{self.name} has {data.size} elements, not {math.prod(sizes)}: it must be {wanted}"
            cause = self._cause_of_size(data, judge)
            return f"{problem}\ndiagnosis: {cause}" if cause else problem

        report = compare_buffers(HostBuffer(data.reshape(sizes), placement), expected, judge)
        if not report.passed:
            return f"{self.name} differs, read as {wanted}\n{report}"
        if report.warning and report.max_abs_error:  # equal values agree, however small they are
            warn(f"{self.name} agrees, but {report.warning}")
        return None

    def _cause_of_size(self, data: np.ndarray, judge: Judge) -> str | None:
        """Diagnoses a result of the wrong size, which may be right in another layout."""
        if data.size == self.values.size:
            data = data.reshape(self.values.shape)
        report = compare_buffers(on_host(data), on_host(self.values), judge)
        if report.passed:
            return "it has the right values in row-major order; if so meant, pass out_format='ND'"
        return None if report.diagnosis_kind == "shape" else report.diagnosis  # that only restates the sizes


def _is_wider(dtype: np.dtype, *, than: np.dtype) -> bool:
    """Whether a type holds the same kind of number as another, in more bits."""
    are_integers = is_integer(dtype) and is_integer(than)
    is_same_kind = are_integers or element_type(dtype).kind == element_type(than).kind
    return is_same_kind and bit_width(dtype) > bit_width(than)
