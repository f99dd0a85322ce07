"""An array's everyday methods. They compute on the logical values, and give plain arrays."""

# These methods are only ever called on an `NpuTensor`. mypy objects to a `self` that is a subclass.
# mypy: disable-error-code="misc"

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax

from jaxnpu._src.base.arrays import is_tensor
from jaxnpu._src.base.dtypes import DTypeLike
from jaxnpu._src.core.inputs import as_dtype, narrowed

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor

Axes = int | tuple[int, ...] | None


def _with_arrays(arguments: Any) -> Any:
    """Replaces each tensor in a tree of arguments by its logical values."""
    return jax.tree.map(lambda x: x.to_array() if is_tensor(x) else x, arguments, is_leaf=is_tensor)


def _forwarded(name: str) -> Callable[..., jax.Array]:
    """Makes a method that calls the method of the same name on the logical values."""

    def method(self: "NpuTensor", *args: Any, **kwargs: Any) -> jax.Array:
        args, kwargs = _with_arrays((args, kwargs))
        # `np.max(t)` and its kin call these methods too. NumPy then does the work that JAX cannot:
        # on loaded 64-bit data, and in the mode "raise", which `np.take` passes.
        needs_numpy = narrowed(self.dtype) != self.dtype or kwargs.get("mode") == "raise"
        values = self.__array__() if needs_numpy else self.to_array()
        return getattr(values, name)(*args, **kwargs)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"""`jax.Array.{name}` of the logical values.

    Args:
      *args, **kwargs: as JAX takes them.

    Returns:
      What JAX returns.
    """
    return method


class ArrayMethods:
    """The methods of `NpuTensor` that forward to `jax.Array`."""

    __slots__ = ()

    argmax = _forwarded("argmax")
    argmin = _forwarded("argmin")
    argsort = _forwarded("argsort")
    clip = _forwarded("clip")
    conj = _forwarded("conj")
    cumprod = _forwarded("cumprod")
    cumsum = _forwarded("cumsum")
    dot = _forwarded("dot")
    max = _forwarded("max")
    min = _forwarded("min")
    nonzero = _forwarded("nonzero")
    prod = _forwarded("prod")
    repeat = _forwarded("repeat")
    round = _forwarded("round")
    searchsorted = _forwarded("searchsorted")
    sort = _forwarded("sort")
    std = _forwarded("std")
    take = _forwarded("take")
    trace = _forwarded("trace")
    var = _forwarded("var")

    @property
    def real(self: "NpuTensor") -> jax.Array:
        """The real parts of the logical values."""
        return self._values().real

    @property
    def imag(self: "NpuTensor") -> jax.Array:
        """The imaginary parts of the logical values."""
        return self._values().imag

    def sum(
        self: "NpuTensor",
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> jax.Array:
        """The sum of the logical values.

        Args:
          axis: the axes to reduce. By default all.
          dtype: the type to compute in.
          out: must be None. NumPy passes it.
          keepdims: whether the reduced axes stay, with size 1.
          **options: JAX's other keywords, such as `where`.

        Returns:
          A JAX array.

        Raises:
          ValueError: if an axis is out of range.
        """
        values = self.to_array()
        dtype = None if dtype is None else as_dtype(dtype)
        return values.sum(axis, dtype, out, keepdims, **_with_arrays(options))

    def mean(
        self: "NpuTensor",
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> jax.Array:
        """The mean of the logical values. Padding does not count.

        Args:
          axis: the axes to reduce. By default all.
          dtype: the type to compute in.
          out: must be None. NumPy passes it.
          keepdims: whether the reduced axes stay, with size 1.
          **options: JAX's other keywords, such as `where`.

        Returns:
          A JAX array.

        Raises:
          ValueError: if an axis is out of range.
        """
        values = self.to_array()
        dtype = None if dtype is None else as_dtype(dtype)
        return values.mean(axis, dtype, out, keepdims, **_with_arrays(options))

    def all(
        self: "NpuTensor", axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any
    ) -> jax.Array:
        """Whether every logical value is true.

        Args:
          axis: the axes to reduce. By default all.
          out: must be None. NumPy passes it.
          keepdims: whether the reduced axes stay, with size 1.
          **options: JAX's other keywords, such as `where`.

        Returns:
          A JAX array.

        Raises:
          ValueError: if an axis is out of range.
        """
        return self.to_array().all(axis, out, keepdims, **_with_arrays(options))

    def any(
        self: "NpuTensor", axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any
    ) -> jax.Array:
        """Whether some logical value is true.

        Args:
          axis: the axes to reduce. By default all.
          out: must be None. NumPy passes it.
          keepdims: whether the reduced axes stay, with size 1.
          **options: JAX's other keywords, such as `where`.

        Returns:
          A JAX array.

        Raises:
          ValueError: if an axis is out of range.
        """
        return self.to_array().any(axis, out, keepdims, **_with_arrays(options))
