"""Hypothesis strategies that favour awkward cases, and shrink towards small, plain ones.

Hypothesis shrinks a choice towards the first of its options, so every list of options here starts with the
plainest. It replays a saved failure as a sequence of draws, so their order must be kept.
"""

import math
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxnpu._src.base.arrays import require
from jaxnpu._src.base.dtypes import DTypeLike, is_integer
from jaxnpu._src.base.shapes import Shape, as_shape
from jaxnpu._src.core.inputs import as_array, as_dtype
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.ids import Format, FormatLike
from jaxnpu._src.formats.layout import Layout
from jaxnpu._src.formats.table import ORIGIN_OF
from jaxnpu._src.placement.allocation import can_hold
from jaxnpu._src.placement.descriptor import default_format
from jaxnpu._src.rnn.packed import PackedSequence
from jaxnpu._src.rnn.packing import pack_padded_sequence
from jaxnpu._src.rnn.rows import PackedLayout
from jaxnpu._src.testing.chains import ViewChain, draw_chain
from jaxnpu._src.testing.drawing import Draw, composite, hypothesis_strategies, is_strategy, resolve
from jaxnpu._src.testing.layouts import in_format, with_dirty_rows

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_AWKWARD_SIZES = (1, 2, 3, 15, 16, 17, 0, 31, 32, 33)
_HIGHEST_RANK = 5  # that a format is made for
_SPARE_ROWS = (0, 1, 17)
_MOST_DRAWN_ELEMENTS = 32


def shapes(
    *, min_rank: int = 0, max_rank: int = 5, max_size: int = 4096, allow_empty: bool = True
) -> "SearchStrategy[tuple[int, ...]]":
    """Shapes of at most `max_size` elements, with axes on and beside the edges of tiles.

    Args:
      min_rank: the fewest axes.
      max_rank: the most axes.
      max_size: the most elements.
      allow_empty: whether an axis may have size 0.

    Returns:
      A strategy of shapes.

    Raises:
      ImportError: if Hypothesis is not installed.

    >>> from hypothesis import find
    >>> find(npu.testing.shapes(min_rank=2), lambda shape: shape[-1] > 16)
    (1, 17)
    """
    st = hypothesis_strategies()

    def make(draw: Draw) -> Shape:
        rank = draw(st.integers(min_rank, max_rank))
        shape: Shape = ()
        for _ in range(rank):  # from the last axis, so that those which are tiled get the most room
            room = max_size // math.prod(size or 1 for size in shape)
            sizes = [size for size in _AWKWARD_SIZES if size <= room and (size > 0 or allow_empty)]
            shape = (draw(st.sampled_from(sizes)), *shape)
        return shape

    return composite(make)


def formats(shape: tuple[int, ...] | None = None) -> "SearchStrategy[Format]":
    """The formats that a tensor can have, or those that hold `shape` as they are.

    Args:
      shape: a shape that they must hold.

    Returns:
      A strategy of formats.

    Raises:
      ImportError: if Hypothesis is not installed.

    >>> from hypothesis import find
    >>> find(npu.testing.formats((2, 3, 4, 5)), lambda format: True).name
    'NCHW'
    """
    # With no shape, these three stand for all: a matrix, an image and a volume.
    samples = [(2,) * rank for rank in (2, 4, 5)] if shape is None else [as_shape(shape)]
    fitting = [format for format in ORIGIN_OF if any(can_hold(format, sample) for sample in samples)]
    plain = default_format(len(samples[0]))
    plain_first = sorted(fitting, key=lambda format: format != plain)
    return hypothesis_strategies().sampled_from(plain_first)


def tensors(
    shape: "tuple[int, ...] | SearchStrategy[tuple[int, ...]] | None" = None,
    dtype: "DTypeLike | SearchStrategy[DTypeLike]" = "float32",
    format: "FormatLike | SearchStrategy[FormatLike] | None" = None,
    *,
    elements: "complex | SearchStrategy[Any] | None" = None,
    padding: Literal["zero", "dirty"] | None = None,
) -> "SearchStrategy[NpuTensor]":
    """Whole tensors. By default their values are finite, and differ enough to show a misplaced element.

    Each argument is a value or a strategy. What is left out is drawn to suit the rest.

    Args:
      shape: the logical shape.
      dtype: the element type.
      format: the format.
      elements: the numbers to fill it with.
      padding: "zero"; or "dirty", which is NaN or the largest integer. By default either.

    Returns:
      A strategy of tensors.

    Raises:
      ImportError: if Hypothesis is not installed.
      ValueError: for another `padding`.

    >>> from hypothesis import find
    >>> find(npu.testing.tensors(format="NZ"), lambda t: True).storage_sizes
    (1, 1, 16, 16)
    """
    if padding not in ("zero", "dirty", None) and not is_strategy(padding):
        raise ValueError(f"padding must be 'zero', 'dirty' or None, got {padding!r}")
    st = hypothesis_strategies()

    def draw_shape(draw: Draw, wanted: Format | None) -> Shape:
        if shape is None:
            return draw(shapes() if wanted is None else _shapes_for(wanted))
        sizes = as_shape(resolve(draw, shape))
        # A drawn pair that does not fit is skipped. A fixed one is treated as `npu.tensor` would treat it.
        if wanted is not None and (is_strategy(shape) or is_strategy(format)):
            require("hypothesis", "testing").assume(can_hold(wanted, sizes))
        return sizes

    def make(draw: Draw) -> NpuTensor:
        spelling = resolve(draw, format)
        wanted = None if spelling is None else Layout.parse(spelling).format
        sizes = draw_shape(draw, wanted)
        chosen_dtype = as_dtype(resolve(draw, dtype))
        values = _draw_values(draw, sizes, chosen_dtype, elements)
        if spelling is None:
            spelling = draw(formats(sizes))
        dirty = draw(st.booleans()) if padding is None else resolve(draw, padding) == "dirty"
        return in_format(values, spelling, dirty=dirty)

    return composite(make)


def _shapes_for(format: Format) -> "SearchStrategy[Shape]":
    """Shapes of the ranks that a format holds. The NZ formats do not hold the shape (1,)."""
    ranks = [rank for rank in range(_HIGHEST_RANK + 1) if can_hold(format, (2,) * rank)] or [2]
    return shapes(min_rank=ranks[0], max_rank=ranks[-1]).filter(lambda shape: shape != (1,))


def _draw_values(
    draw: Draw, shape: Shape, dtype: np.dtype, elements: "complex | SearchStrategy[Any] | None"
) -> np.ndarray:
    """Fills an array from a drawn seed, since to draw each element would be slow."""
    st = hypothesis_strategies()
    rng = np.random.default_rng(draw(st.integers(0, 255)))
    if elements is None:
        return _random_values(rng, shape, dtype)
    # A few of the caller's elements are drawn, and repeated in a random order.
    element = elements if is_strategy(elements) else st.just(elements)
    drawn = draw(st.lists(element, min_size=1, max_size=_MOST_DRAWN_ELEMENTS))
    pool = np.asarray(as_array(drawn, "elements", dtype))
    picks = rng.permutation(math.prod(shape)) % len(pool)
    return pool[picks].reshape(shape)


def _random_values(rng: np.random.Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    if dtype == np.bool_:
        return np.asarray(rng.integers(0, 2, shape), dtype)
    if is_integer(dtype):
        return np.asarray(rng.integers(-128, 128, shape)).astype(dtype)
    values: np.ndarray = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    if dtype.name.endswith("fnu"):  # such a type has no sign, and would make NaN of a negative value
        values = np.abs(values)
    return np.asarray(values).astype(dtype)


def view_chains(shape: tuple[int, ...], *, max_steps: int = 4) -> "SearchStrategy[ViewChain]":
    """Chains of views for any tensor of `shape`. A chain is a function, and takes PyTorch's tensors too.

    Args:
      shape: the shape that a chain starts from.
      max_steps: the most views in a chain.

    Returns:
      A strategy of chains.

    Raises:
      ImportError: if Hypothesis is not installed.

    >>> from hypothesis import find
    >>> chain = find(npu.testing.view_chains((2, 3)), lambda c: c(npu.zeros((2, 3))).shape == (3, 2))
    >>> len(chain.steps)
    1
    """

    def make(draw: Draw) -> ViewChain:
        return draw_chain(draw, shape, max_steps)

    return composite(make)


def views(
    base: "NpuTensor | SearchStrategy[NpuTensor] | None" = None, *, max_steps: int = 4
) -> "SearchStrategy[NpuTensor]":
    """Tensors seen through a chain of views. They may have gaps, overlap themselves or be empty.

    Args:
      base: the tensor to view, or a strategy of them. By default `tensors()`.
      max_steps: the most views in a chain.

    Returns:
      A strategy of tensors.

    Raises:
      ImportError: if Hypothesis is not installed.

    >>> from hypothesis import find
    >>> find(npu.testing.views(npu.zeros((2, 3))), lambda t: not t.is_contiguous()).base_sizes
    (2, 3)
    """

    def make(draw: Draw) -> NpuTensor:
        t = resolve(draw, tensors() if base is None else base)
        chain = draw(view_chains(t.shape, max_steps=max_steps))
        return chain(t)

    return composite(make)


def packed_sequences(
    *,
    features: int = 3,
    max_batch: int = 5,
    max_length: int = 17,
    dtype: DTypeLike = "float32",
    layout: PackedLayout | None = None,
    min_length: int = 1,
    elements: "complex | SearchStrategy[Any] | None" = None,
) -> "SearchStrategy[PackedSequence]":
    """Packed batches with lengths in any order, in either layout unless one is named.

    At times they have spare capacity, dirty rows where no token is, or a tensor in any format as their data.

    Args:
      features: the features of a token.
      max_batch: the most sequences.
      max_length: the most steps.
      dtype: the element type.
      layout: "compact" or "npu".
      min_length: the fewest steps. With 0, a sequence may be empty.
      elements: the numbers to fill the tokens with.

    Returns:
      A strategy of packed batches.

    Raises:
      ImportError: if Hypothesis is not installed.

    >>> from hypothesis import find
    >>> find(npu.testing.packed_sequences(), lambda packed: True).data.shape
    (1, 3)
    """
    st = hypothesis_strategies()

    def draw_lengths(draw: Draw) -> list[int]:
        awkward = [size for size in _AWKWARD_SIZES if min_length <= size <= max_length] or [min_length]
        length = st.sampled_from(awkward) | st.integers(min_length, max_length)
        return draw(st.lists(length, min_size=1, max_size=max_batch))

    def make(draw: Draw) -> PackedSequence:
        lengths = draw_lengths(draw)
        steps = max(*lengths, 1)
        padded = _draw_values(draw, (steps, len(lengths), features), as_dtype(dtype), elements)
        spare_rows = draw(st.sampled_from(_SPARE_ROWS))
        capacity = sum(lengths) + spare_rows if spare_rows else None
        chosen_layout = layout or draw(st.sampled_from(["compact", "npu"]))
        packed: PackedSequence = pack_padded_sequence(
            padded, lengths, layout=chosen_layout, capacity=capacity
        )

        has_dirty_rows = draw(st.booleans())
        if has_dirty_rows:
            packed = with_dirty_rows(packed)
        holds_tensor = draw(st.booleans())
        if holds_tensor:
            data = np.asarray(packed.data)
            format = draw(formats(data.shape))
            has_dirty_padding = draw(st.booleans())
            packed = packed.replace(data=in_format(data, format, dirty=has_dirty_padding))
        return packed

    return composite(make)
