"""Assertions built on chex, whose failures carry the diagnosis of `compare`."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from chex._src.asserts_internal import chex_assertion  # chex has no public way to define an assertion

from jaxnpu._src.accuracy.compare import compare
from jaxnpu._src.accuracy.criteria import Criterion
from jaxnpu._src.base.arrays import ArrayLike, is_tensor, to_numpy
from jaxnpu._src.base.caller import warn
from jaxnpu._src.base.dtypes import is_float, parse_dtype
from jaxnpu._src.core.factories import tensor
from jaxnpu._src.core.inputs import as_array_or_ids, is_typed_key
from jaxnpu._src.core.trees import is_one_leaf
from jaxnpu._src.placement.buffers import placement_of
from jaxnpu._src.random.philox.generator import Philox
from jaxnpu._src.rnn.packed import PackedSequence
from jaxnpu._src.rnn.sequences import unpack_sequence
from jaxnpu._src.testing.layouts import other_layouts

_CHEX_OPTIONS = {"custom_message", "custom_message_format_vars", "include_default_message", "exception_type"}


class _Leaves(NamedTuple):
    """The two leaves at one place of two trees.

    Attributes:
      where: the place as a message gives it, such as " at ['w']". It is empty if the trees are just leaves.
      actual, expected: the leaves.
    """

    where: str
    actual: Any
    expected: Any


def through_chex(name: str, check: Callable[[], None], options: dict[str, Any]) -> None:
    """Runs `check` as an assertion of chex, which takes chex's options and obeys `chex.disable_asserts`."""
    unknown = options.keys() - _CHEX_OPTIONS
    if unknown:
        raise TypeError(f"{name} got an unexpected keyword argument {min(unknown)!r}")
    assertion = chex_assertion(assert_fn=check, jittable_assert_fn=None, name=name)
    assertion(**options)


def _paired_leaves(actual: object, expected: object) -> Iterator[_Leaves]:
    """Walks two trees, in which a tensor is one leaf. An array may be set against nested lists."""
    actual_leaves, actual_structure = jax.tree.flatten_with_path(
        _lists_as_array(actual, beside=expected), is_one_leaf
    )
    expected_leaves, expected_structure = jax.tree.flatten_with_path(
        _lists_as_array(expected, beside=actual), is_one_leaf
    )
    if not operator.eq(actual_structure, expected_structure):  # mypy knows of no != for these
        raise AssertionError(f"the trees differ: {actual_structure} against {expected_structure}")
    for (path, actual_leaf), (_, expected_leaf) in zip(actual_leaves, expected_leaves, strict=True):
        where = f" at {jax.tree_util.keystr(path)}" if path else ""
        yield _Leaves(where, actual_leaf, expected_leaf)


def _lists_as_array(values: object, *, beside: object) -> object:
    """Turns nested lists into an array, if the other side is one. Anything else is returned as it is.

    The array takes the other side's type, unless that is an integer type which cannot hold the values.
    """
    if not isinstance(values, list | tuple) or not hasattr(beside, "dtype"):
        return values
    array = np.asarray(values)
    dtype = parse_dtype(beside.dtype)
    converted = array.astype(dtype)
    return converted if is_float(dtype) or np.array_equal(converted, array) else array


def _comparable(leaves: _Leaves) -> tuple[Any, Any]:
    """Gets the actual and the expected numbers out of two leaves.

    Those of a packed sequence are its tokens, in the caller's order. Those of a random key are its bits.
    """
    where, actual, expected = leaves
    if isinstance(actual, PackedSequence) != isinstance(expected, PackedSequence):
        raise AssertionError(f"the trees differ{where}: only one side is a packed sequence")
    if not isinstance(actual, PackedSequence):
        return _unwrap_key(actual), _unwrap_key(expected)

    actual_sequences = unpack_sequence(actual)
    expected_sequences = unpack_sequence(expected)
    actual_lengths = [len(sequence) for sequence in actual_sequences]
    expected_lengths = [len(sequence) for sequence in expected_sequences]
    if actual_lengths != expected_lengths:
        raise AssertionError(
            f"the packed sequences differ{where}: the lengths are {actual_lengths}, not {expected_lengths}"
        )
    return _joined(actual_sequences), _joined(expected_sequences)


def _unwrap_key(x: Any) -> Any:
    return jax.random.key_data(x) if is_typed_key(x) else x


def _joined(sequences: Iterable[ArrayLike]) -> np.ndarray:
    return np.concatenate([np.asarray(sequence) for sequence in sequences])


def assert_tensors_equal(
    actual: object, expected: object, *, check_layout: bool = False, **chex_options: Any
) -> None:
    """Asserts that two tensors, arrays or trees of them have the same shapes, types and logical bits.

    Packed sequences must have the same lengths and tokens. Their spare rows do not count.

    Args:
      actual: the values to judge.
      expected: the reference.
      check_layout: whether descriptors and views must agree too. An array counts as a plain, whole tensor.
      **chex_options: `custom_message` and the other keywords of chex's assertions.

    Raises:
      AssertionError: if they differ.

    >>> npu.testing.assert_tensors_equal(npu.ones((2, 3), format="NZ"), npu.ones((3, 2)).T)
    """
    check = functools.partial(_check_equal, actual, expected, check_layout=check_layout)
    through_chex("assert_tensors_equal", check, chex_options)


def _check_equal(actual: object, expected: object, *, check_layout: bool) -> None:
    for leaves in _paired_leaves(actual, expected):
        problems = list(_inequalities(leaves, check_layout=check_layout))
        if problems:
            raise AssertionError("\n".join([f"the tensors differ{leaves.where}", *problems]))


def _inequalities(leaves: _Leaves, *, check_layout: bool) -> Iterator[str]:
    """Says in what ways two leaves differ: in their values, their types and their layouts."""
    actual, expected = map(_with_numpy_dtype, _comparable(leaves))
    report = compare(actual, expected, "exact")
    if not report.passed:
        yield str(report)
    if hasattr(actual, "dtype") and hasattr(expected, "dtype") and actual.dtype != expected.dtype:
        yield f"dtype is {actual.dtype}, not {expected.dtype}"
    if check_layout:
        expected_layout = _layout_of(leaves.expected)
        for name, value in _layout_of(leaves.actual).items():
            if name in expected_layout and value != expected_layout[name]:
                yield f"{name} is {value}, not {expected_layout[name]}"


def _with_numpy_dtype(x: Any) -> Any:
    """Converts an array of any library, so that types compare. A Python number stays without a type."""
    return to_numpy(x) if hasattr(x, "dtype") and not is_tensor(x) else x


def _layout_of(leaf: object) -> dict[str, object]:
    """Lists by name what `check_layout` compares. An array lies as a new tensor would."""
    if isinstance(leaf, PackedSequence):
        return {"layout": leaf.layout, "capacity": leaf.capacity} | _layout_of(leaf.data)
    descriptor, view = placement_of(_unwrap_key(leaf))
    return descriptor._asdict() | {"strides": view.strides, "offset": view.offset}


def assert_tensors_close(
    actual: object,
    expected: object,
    criterion: Criterion = "cann",
    *,
    rtol: float | None = None,
    atol: float | None = None,
    **chex_options: Any,
) -> None:
    """Asserts that two tensors, arrays or trees of them agree by a criterion of `compare`.

    Warns where unequal values pass that are too small for the criterion to tell apart.

    Args:
      actual: the values to judge.
      expected: the reference.
      criterion: the rule by which values must agree.
      rtol, atol: with either, the rule is NumPy's `allclose` instead, and the other is 0.
      **chex_options: `custom_message` and the other keywords of chex's assertions.

    Raises:
      AssertionError: if they differ.

    >>> npu.testing.assert_tensors_close(npu.ones(3), np.full(3, 1.00001))
    """
    check = functools.partial(_check_close, actual, expected, criterion, rtol=rtol, atol=atol)
    through_chex("assert_tensors_close", check, chex_options)


def _check_close(
    actual: object, expected: object, criterion: Criterion, *, rtol: float | None, atol: float | None
) -> None:
    for leaves in _paired_leaves(actual, expected):
        report = compare(*_comparable(leaves), criterion, rtol=rtol, atol=atol)
        if not report.passed:
            raise AssertionError(f"the tensors differ{leaves.where}\n{report}")
        if report.warning and report.max_abs_error:  # equal values agree, however small they are
            warn(f"the tensors agree{leaves.where}, but {report.warning}")


def assert_layout_invariant(
    function: Callable[..., object],
    *inputs: object,
    criterion: Criterion = "cann",
    rtol: float | None = None,
    atol: float | None = None,
    **chex_options: Any,
) -> None:
    """Asserts that a function gives the same values whatever the format and strides of its inputs.

    Each tensor or array in `inputs` is passed in turn in every format that holds it, with dirty
    padding too, column-major, and with gaps and an offset. The others are plain tensors meanwhile.
    So is the data of a packed sequence, which is also passed with dirty spare rows.

    Args:
      function: takes tensors, and returns a tree of tensors or arrays.
      *inputs: its arguments.
      criterion: the rule by which values must agree.
      rtol, atol: with either, the rule is NumPy's `allclose` instead, and the other is 0.
      **chex_options: `custom_message` and the other keywords of chex's assertions.

    Raises:
      AssertionError: if some layout changes the result, or makes the function raise.
      ValueError: if the inputs hold no tensor or array.

    >>> npu.testing.assert_layout_invariant(lambda t: t @ t.T, jnp.ones((2, 3)))
    >>> npu.testing.assert_layout_invariant(lambda t: t.data.mean(), jnp.ones((2, 3)))
    Traceback (most recent call last):
    AssertionError: [Chex] ... the result changes when input [0] is in NC1HWC0
    ...
    """
    check_close = functools.partial(_check_close, criterion=criterion, rtol=rtol, atol=atol)
    check = functools.partial(_check_invariant, function, inputs, check_close)
    through_chex("assert_layout_invariant", check, chex_options)


def _check_invariant(
    function: Callable[..., object], inputs: tuple[object, ...], check_close: Callable[[object, object], None]
) -> None:
    # A generator is kept whole, or the arrays of its state would be turned into tensors.
    with_paths, structure = jax.tree.flatten_with_path(
        inputs, is_leaf=lambda x: is_one_leaf(x) or isinstance(x, Philox)
    )
    leaves = [_in_plain_layout(leaf) for _, leaf in with_paths]
    if not any(is_one_leaf(leaf) for leaf in leaves):
        raise ValueError("inputs must hold at least one tensor or array")

    def call(leaves: list[Any]) -> object:
        return function(*jax.tree.unflatten(structure, leaves))

    expected = call(leaves)
    for at, (path, _) in enumerate(with_paths):
        if not is_one_leaf(leaves[at]):
            continue
        for variant in other_layouts(leaves[at]):
            case = f"input {jax.tree_util.keystr(path)} is {variant.description}"
            try:
                result = call([*leaves[:at], variant.value, *leaves[at + 1 :]])
            except Exception as error:
                raise AssertionError(f"the function raises when {case}: {error}") from error
            try:
                check_close(result, expected)
            except AssertionError as error:
                raise AssertionError(f"the result changes when {case}\n{error}") from None


def _in_plain_layout(leaf: Any) -> Any:
    """Makes a plain, clean tensor of an array, or of a packed sequence's data. Other leaves are kept."""
    if isinstance(leaf, PackedSequence):
        data = np.array(leaf.data)
        data[~np.asarray(leaf.mask)] = 0
        return leaf.replace(data=tensor(data))
    if hasattr(leaf, "shape") and not is_typed_key(leaf):
        return tensor(as_array_or_ids(leaf, "an input"))
    return leaf
