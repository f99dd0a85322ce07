"""Assertions in the style of chex, whose failures carry the diagnosis of `compare`."""

import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxnpu._src.accuracy.compare import compare
from jaxnpu._src.accuracy.criteria import Criterion
from jaxnpu._src.base.arrays import is_tensor, to_numpy
from jaxnpu._src.base.dtypes import is_float, parse_dtype, uninitialised
from jaxnpu._src.base.shapes import row_major
from jaxnpu._src.core.factories import empty, empty_strided, from_physical, tensor
from jaxnpu._src.core.inputs import as_array, is_typed_key
from jaxnpu._src.core.tensor import NpuTensor
from jaxnpu._src.formats.table import ORIGIN_OF
from jaxnpu._src.placement.allocation import can_hold
from jaxnpu._src.placement.descriptor import default_format

_LAYOUT = ("format", "origin_format", "storage_sizes", "base_sizes", "strides", "offset")


def _plain(x: Any) -> Any:
    return jax.random.key_data(x) if is_typed_key(x) else x


def _listed(values: Any, beside: Any) -> Any:
    """Nested lists as an array in the type of the array beside them, unless that would change an integer."""
    if not (isinstance(values, list | tuple) and hasattr(beside, "dtype")):
        return values
    array, dtype = np.asarray(values), parse_dtype(beside.dtype)
    return array.astype(dtype) if is_float(dtype) or np.array_equal(array.astype(dtype), array) else array


def _pairs(actual: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """The leaves of two trees, in which a tensor is one leaf. An array may be set against nested lists."""
    actual, expected = _listed(actual, expected), _listed(expected, actual)
    (ours, structure), (theirs, wanted) = (
        jax.tree.flatten_with_path(x, is_tensor) for x in (actual, expected)
    )
    if not operator.eq(structure, wanted):
        raise AssertionError(f"the trees differ: {structure} against {wanted}")
    for (path, a), (_, e) in zip(ours, theirs, strict=True):
        yield f" at {jax.tree_util.keystr(path)}" if path else "", _plain(a), _plain(e)


def assert_tensors_equal(actual: object, expected: object, *, check_layout: bool = False) -> None:
    """Asserts that two tensors, arrays or trees of them have the same shapes, types and logical bits.

    Args:
      actual: the values to judge.
      expected: the reference.
      check_layout: whether tensors must have the same descriptor and view too.

    Raises:
      AssertionError: if they differ.

    >>> npu.testing.assert_tensors_equal(npu.ones((2, 3), format="NZ"), npu.ones((3, 2)).T)
    """
    for where, a, e in _pairs(actual, expected):
        names = ("dtype", *_LAYOUT) if check_layout and is_tensor(a) and is_tensor(e) else ("dtype",)
        a, e = (x if is_tensor(x) or not hasattr(x, "dtype") else to_numpy(x) for x in (a, e))
        problems = [] if (report := compare(a, e, "exact")) else [str(report)]
        for name in names:
            if hasattr(a, name) and hasattr(e, name) and getattr(a, name) != getattr(e, name):
                problems.append(f"{name} is {getattr(a, name)!r}, not {getattr(e, name)!r}")
        if problems:
            raise AssertionError("\n".join([f"the tensors differ{where}", *problems]))


def assert_tensors_close(
    actual: object,
    expected: object,
    criterion: Criterion = "cann",
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Asserts that two tensors, arrays or trees of them agree by a criterion of `compare`.

    Warns where unequal values pass that are too small for the criterion to tell apart.

    Args:
      actual: the values to judge.
      expected: the reference.
      criterion: the rule by which values must agree.
      rtol, atol: with either, the rule is NumPy's `allclose` instead, and the other is 0.

    Raises:
      AssertionError: if they differ.

    >>> npu.testing.assert_tensors_close(npu.ones(3), np.full(3, 1.00001))
    """
    for where, a, e in _pairs(actual, expected):
        if not (report := compare(a, e, criterion, rtol=rtol, atol=atol)):
            raise AssertionError(f"the tensors differ{where}\n{report}")
        if report.warning and report.max_abs_error:
            warnings.warn(f"the tensors agree{where}, but {report.warning}", stacklevel=2)


def assert_layout_invariant(
    function: Callable[..., object], *inputs: object, criterion: Criterion = "cann"
) -> None:
    """Asserts that a function gives the same values whatever the format and strides of its inputs.

    Each tensor or array in `inputs` is passed in turn in every format that holds it, with dirty
    padding too, column-major, and with gaps and an offset. The others are plain tensors meanwhile.

    Args:
      function: takes tensors, and returns a tree of tensors or arrays.
      *inputs: its arguments.
      criterion: the rule by which values must agree.

    Raises:
      AssertionError: if some layout changes the result, or makes the function raise.
      ValueError: if the inputs hold no tensor or array.

    >>> npu.testing.assert_layout_invariant(lambda t: t @ t.T, jnp.ones((2, 3)))
    >>> npu.testing.assert_layout_invariant(lambda t: t.data.mean(), jnp.ones((2, 3)))
    Traceback (most recent call last):
    AssertionError: the result changes when input [0] is in NC1HWC0
    ...
    """
    paths, structure = jax.tree.flatten_with_path(inputs, is_tensor)
    leaves = [tensor(x) if hasattr(x, "shape") and not is_typed_key(x) else x for _, x in paths]
    if not any(map(is_tensor, leaves)):
        raise ValueError("inputs must hold at least one tensor or array")
    expected = function(*jax.tree.unflatten(structure, leaves))
    for at, leaf in enumerate(leaves):
        for how, variant in _variants(as_array(leaf)) if is_tensor(leaf) else ():
            case = f"input {jax.tree_util.keystr(paths[at][0])} is {how}"
            try:
                result = function(*jax.tree.unflatten(structure, [*leaves[:at], variant, *leaves[at + 1 :]]))
            except Exception as error:
                raise AssertionError(f"the function raises when {case}: {error}") from error
            try:
                assert_tensors_close(result, expected, criterion)
            except AssertionError as error:
                raise AssertionError(f"the result changes when {case}\n{error}") from None


def _variants(x: jax.Array) -> Iterator[tuple[str, NpuTensor]]:
    for format in ORIGIN_OF:
        if format != default_format(x.ndim) and can_hold(format, x.shape):
            yield f"in {format.name}", (t := tensor(x, format))
            if t.data.size > t.size:
                real = np.asarray(tensor(np.ones(x.shape, np.bool_), format, c0=t.c0).data)
                dirty = np.where(real, np.asarray(t.data), uninitialised(x.dtype))
                yield f"in {format.name} with dirty padding", from_physical(dirty, format, x.shape)
    yield "column-major", empty_strided(x.shape, row_major(x.shape[::-1])[::-1], x.dtype).at[...].set(x)
    gaps = empty(2 * x.size + 1, x.dtype).as_strided(x.shape, [2 * s for s in row_major(x.shape)], 1)
    yield "a view with gaps and an offset", gaps.at[...].set(x)
