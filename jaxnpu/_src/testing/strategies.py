"""Hypothesis strategies that favour awkward cases, and shrink towards small, plain ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from jaxnpu._src.base.arrays import require
from jaxnpu._src.base.dtypes import DTypeLike, is_integer
from jaxnpu._src.base.shapes import Shape, as_shape
from jaxnpu._src.core.factories import tensor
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
from jaxnpu._src.testing.layouts import in_format, with_dirty_rows

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Draw = Callable[[Any], Any]
_T = TypeVar("_T")
_AWKWARD = (1, 2, 3, 15, 16, 17, 0, 31, 32, 33)


def _st() -> Any:
    return require("hypothesis.strategies", "testing")


def _given(draw: Draw, value: Any) -> Any:
    """A value that was passed either as itself or as a strategy."""
    return draw(value) if isinstance(value, _st().SearchStrategy) else value


def _strategy(make: Callable[[Draw], Any]) -> "SearchStrategy[Any]":
    return _st().composite(make)()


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

    def make(draw: Draw) -> Shape:
        shape: Shape = ()
        for _ in range(draw(_st().integers(min_rank, max_rank))):
            room = max_size // math.prod(size or 1 for size in shape)
            shape += (draw(_st().sampled_from([n for n in _AWKWARD if n <= room and (n or allow_empty)])),)
        return shape[::-1]

    return _strategy(make)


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
    samples = [(2,) * rank for rank in (2, 4, 5)] if shape is None else [as_shape(shape)]
    fitting = [format for format in ORIGIN_OF if any(can_hold(format, sample) for sample in samples)]
    return _st().sampled_from(sorted(fitting, key=lambda format: format != default_format(len(samples[0]))))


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
    if padding not in ("zero", "dirty", None) and not isinstance(padding, _st().SearchStrategy):
        raise ValueError(f"padding must be 'zero', 'dirty' or None, got {padding!r}")

    def make(draw: Draw) -> NpuTensor:
        spelt = None if format is None else _given(draw, format)
        wanted = None if spelt is None else Layout.parse(spelt).format
        if shape is not None:
            sizes = as_shape(_given(draw, shape))
            if wanted is not None and any(isinstance(x, _st().SearchStrategy) for x in (shape, format)):
                require("hypothesis", "testing").assume(can_hold(wanted, sizes))
        elif wanted is None:
            sizes = draw(shapes())
        else:
            ranks = [rank for rank in range(6) if can_hold(wanted, (2,) * rank)] or [2]
            sizes = draw(shapes(min_rank=ranks[0], max_rank=ranks[-1]).filter(lambda s: s != (1,)))
        values = _values(draw, sizes, as_dtype(_given(draw, dtype)), elements)
        spelt = draw(formats(sizes)) if spelt is None else spelt
        dirty = draw(_st().booleans()) if padding is None else _given(draw, padding) == "dirty"
        return in_format(values, spelt, dirty=dirty)

    return _strategy(make)


def _values(draw: Draw, shape: Shape, dtype: np.dtype, elements: Any = None) -> np.ndarray:
    rng = np.random.default_rng(draw(_st().integers(0, 255)))
    if elements is not None:  # a few are drawn and spread about, since drawing each would be slow
        each = elements if isinstance(elements, _st().SearchStrategy) else _st().just(elements)
        pool = np.asarray(as_array(draw(_st().lists(each, min_size=1, max_size=32)), "elements", dtype))
        return pool[rng.permutation(math.prod(shape)) % len(pool)].reshape(shape)
    if dtype == np.bool_:
        return np.asarray(rng.integers(0, 2, shape), dtype)
    if is_integer(dtype):
        return np.asarray(rng.integers(-128, 128, shape)).astype(dtype)
    values = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)
    return np.asarray(np.abs(values) if dtype.name.endswith("fnu") else values).astype(dtype)


@dataclass(frozen=True)
class ViewChain:
    """View methods and their arguments. Calling it applies them to a tensor of jaxnpu or of PyTorch."""

    steps: tuple[tuple[str, tuple[Any, ...]], ...]

    def __call__(self, t: _T) -> _T:
        for method, arguments in self.steps:
            t = getattr(t, method)(*arguments)
        return t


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
        probe, steps = tensor(np.zeros(shape, np.bool_)), []
        for _ in range(draw(_st().integers(0, max_steps))):
            steps.append(_view_step(draw, probe.shape))
            probe = ViewChain((steps[-1],))(probe)
        return ViewChain(tuple(steps))

    return _strategy(make)


def _view_step(draw: Draw, shape: Shape) -> tuple[str, tuple[Any, ...]]:
    def between(low: int, high: int) -> int:
        return draw(_st().integers(low, high))

    rank = len(shape)
    axis = between(0, rank - 1) if rank else 0
    size = shape[axis] if rank else 0

    def narrow() -> tuple[int, ...]:
        length = size - between(0, size)
        return axis, between(0, size - length), length

    arguments: dict[str, tuple[bool, Callable[[], tuple[Any, ...]]]] = {
        "transpose": (rank > 1, lambda: (axis, between(-rank, -1))),
        "narrow": (rank > 0, narrow),
        "select": (size > 0, lambda: (axis, between(-size, size - 1))),
        "__getitem__": (
            rank > 0,
            lambda: ((slice(None),) * axis + (slice(between(0, 2), None, between(1, 3)),),),
        ),
        "permute": (rank > 2, lambda: (tuple(draw(_st().permutations(range(rank)))),)),
        "unsqueeze": (rank < 6, lambda: (between(0, rank),)),
        "squeeze": (True, lambda: (axis,)),
        "expand": (rank < 6, lambda: ((between(1, 2), *(between(1, 2) if n == 1 else n for n in shape)),)),
        "unfold": (size > 0 and rank < 6, lambda: (axis, between(1, min(size, 3)), between(1, 3))),
        "diagonal": (rank > 1, lambda: (between(-1, 1), axis, (axis + 1) % rank)),
    }
    method = draw(_st().sampled_from([name for name, (possible, _) in arguments.items() if possible]))
    return method, arguments[method][1]()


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
        t = _given(draw, tensors() if base is None else base)
        return draw(view_chains(t.shape, max_steps=max_steps))(t)

    return _strategy(make)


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

    def make(draw: Draw) -> PackedSequence:
        st = _st()
        awkward = st.sampled_from([n for n in _AWKWARD if min_length <= n <= max_length] or [min_length])
        lengths = draw(
            st.lists(awkward | st.integers(min_length, max_length), min_size=1, max_size=max_batch)
        )
        x = _values(draw, (max(*lengths, 1), len(lengths), features), as_dtype(dtype), elements)
        spare, chosen = draw(st.sampled_from([0, 1, 17])), layout or draw(st.sampled_from(["compact", "npu"]))
        packed: PackedSequence = pack_padded_sequence(
            x, lengths, layout=chosen, capacity=sum(lengths) + spare if spare else None
        )
        packed = with_dirty_rows(packed) if draw(st.booleans()) else packed
        if not draw(st.booleans()):
            return packed
        data = np.asarray(packed.data)
        return packed.replace(data=in_format(data, draw(formats(data.shape)), dirty=draw(st.booleans())))

    return _strategy(make)
