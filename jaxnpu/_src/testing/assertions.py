"""Assertions built on chex, whose failures carry the diagnosis of `compare`."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from chex._src.asserts_internal import chex_assertion  # chex has no public way to define an assertion

from jaxnpu._src.accuracy.compare import compare
from jaxnpu._src.accuracy.criteria import Criterion
from jaxnpu._src.base.arrays import is_tensor, to_numpy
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


def _through_chex(name: str, check: Callable[[], None], options: dict[str, Any]) -> None:
    if unknown := options.keys() - _CHEX_OPTIONS:
        raise TypeError(f"{name} got an unexpected keyword argument {min(unknown)!r}")
    chex_assertion(check, None, name)(**options)


def _plain(x: Any) -> Any:
    return jax.random.key_data(x) if is_typed_key(x) else x


def _listed(values: Any, beside: Any) -> Any:
    """Nested lists as an array in the type of the array beside them, unless that would change an integer."""
    if not (isinstance(values, list | tuple) and hasattr(beside, "dtype")):
        return values
    array, dtype = np.asarray(values), parse_dtype(beside.dtype)
    return array.astype(dtype) if is_float(dtype) or np.array_equal(array.astype(dtype), array) else array


def _layout(x: Any) -> dict[str, object]:
    """Of a tensor, of a packed sequence, or of an array, which lies as a new tensor would."""
    if isinstance(x, PackedSequence):
        return {"layout": x.layout, "capacity": x.capacity} | _layout(x.data)
    descriptor, view = placement_of(x)
    return descriptor._asdict() | {"strides": view.strides, "offset": view.offset}


def _tokens(where: str, actual: Any, expected: Any) -> list[Any]:
    """Of two packed sequences, the tokens in the caller's order. Other leaves are returned as they are."""
    sides = [actual, expected]
    if not any(packed := [isinstance(x, PackedSequence) for x in sides]):
        return [_plain(x) for x in sides]
    if not all(packed):
        raise AssertionError(f"the trees differ{where}: only one side is a packed sequence")
    sequences = [unpack_sequence(x) for x in sides]
    ours, theirs = ([len(sequence) for sequence in side] for side in sequences)
    if ours != theirs:
        raise AssertionError(f"the packed sequences differ{where}: the lengths are {ours}, not {theirs}")
    return [np.concatenate([np.asarray(sequence) for sequence in side]) for side in sequences]


def _pairs(actual: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """The leaves of two trees, in which a tensor is one leaf. An array may be set against nested lists."""
    actual, expected = _listed(actual, expected), _listed(expected, actual)
    (ours, structure), (theirs, wanted) = (
        jax.tree.flatten_with_path(x, is_one_leaf) for x in (actual, expected)
    )
    if not operator.eq(structure, wanted):
        raise AssertionError(f"the trees differ: {structure} against {wanted}")
    for (path, a), (_, e) in zip(ours, theirs, strict=True):
        yield f" at {jax.tree_util.keystr(path)}" if path else "", a, e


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
    _through_chex("assert_tensors_equal", lambda: _check_equal(actual, expected, check_layout), chex_options)


def _check_equal(actual: object, expected: object, check_layout: bool) -> None:
    for where, *sides in _pairs(actual, expected):
        a, e = (x if is_tensor(x) or not hasattr(x, "dtype") else to_numpy(x) for x in _tokens(where, *sides))
        problems = [] if (report := compare(a, e, "exact")) else [str(report)]
        ours, theirs = (
            ({"dtype": x.dtype} if hasattr(x, "dtype") else {})
            | (_layout(_plain(side)) if check_layout else {})
            for x, side in zip((a, e), sides, strict=True)
        )
        problems += [
            f"{name} is {ours[name]}, not {theirs[name]}"
            for name in ours
            if theirs.get(name, ours[name]) != ours[name]
        ]
        if problems:
            raise AssertionError("\n".join([f"the tensors differ{where}", *problems]))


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
    _through_chex("assert_tensors_close", check, chex_options)


def _check_close(actual: object, expected: object, criterion: Criterion, **tolerances: float | None) -> None:
    for where, *sides in _pairs(actual, expected):
        a, e = _tokens(where, *sides)
        if not (report := compare(a, e, criterion, **tolerances)):
            raise AssertionError(f"the tensors differ{where}\n{report}")
        if report.warning and report.max_abs_error:
            warn(f"the tensors agree{where}, but {report.warning}")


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
    agree = functools.partial(_check_close, criterion=criterion, rtol=rtol, atol=atol)
    _through_chex("assert_layout_invariant", lambda: _check_invariant(function, inputs, agree), chex_options)


def _plainly(x: Any) -> Any:
    if isinstance(x, PackedSequence):
        data = np.array(x.data)
        data[~np.asarray(x.mask)] = 0
        return x.replace(data=tensor(data))
    return tensor(as_array_or_ids(x, "an input")) if hasattr(x, "shape") and not is_typed_key(x) else x


def _check_invariant(function: Callable[..., object], inputs: object, agree: Callable[..., None]) -> None:
    paths, structure = jax.tree.flatten_with_path(inputs, lambda x: is_one_leaf(x) or isinstance(x, Philox))
    leaves = [_plainly(x) for _, x in paths]
    if not any(map(is_one_leaf, leaves)):
        raise ValueError("inputs must hold at least one tensor or array")
    expected = function(*jax.tree.unflatten(structure, leaves))
    for at, leaf in enumerate(leaves):
        for how, variant in other_layouts(leaf) if is_one_leaf(leaf) else ():
            case = f"input {jax.tree_util.keystr(paths[at][0])} is {how}"
            try:
                result = function(*jax.tree.unflatten(structure, [*leaves[:at], variant, *leaves[at + 1 :]]))
            except Exception as error:
                raise AssertionError(f"the function raises when {case}: {error}") from error
            try:
                agree(result, expected)
            except AssertionError as error:
                raise AssertionError(f"the result changes when {case}\n{error}") from None
