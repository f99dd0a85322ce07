"""An array's everyday methods. They compute on the logical values, and give plain arrays."""

from collections.abc import Callable
from typing import Any

import jax

from jaxnpu._src.base.dtypes import DTypeLike
from jaxnpu._src.core.attributes import Attributes
from jaxnpu._src.core.inputs import as_dtype, narrowed

Axes = int | tuple[int, ...] | None


def _on_values(arguments: Any) -> Any:
    def is_tensor(x: object) -> bool:
        return isinstance(x, Attributes)

    return jax.tree.map(lambda x: x.to_array() if is_tensor(x) else x, arguments, is_leaf=is_tensor)


def _of_arrays(name: str) -> Callable[..., jax.Array]:
    def method(self: Attributes, *args: Any, **kwargs: Any) -> jax.Array:
        args, kwargs = _on_values((args, kwargs))
        # NumPy's functions call these methods, on loaded 64-bit data too, and `take` with a mode of its own.
        for_numpy = narrowed(self.dtype) != self.dtype or kwargs.get("mode") == "raise"
        return getattr(self.__array__() if for_numpy else self.to_array(), name)(*args, **kwargs)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"""`jax.Array.{name}` of the logical values.

    Args:
      *args, **kwargs: as JAX takes them.

    Returns:
      What JAX returns.
    """
    return method


class ArrayMethods(Attributes):
    __slots__ = ()

    max, min, argmax, argmin = map(_of_arrays, ("max", "min", "argmax", "argmin"))
    std, var, prod, cumsum, cumprod = map(_of_arrays, ("std", "var", "prod", "cumsum", "cumprod"))
    clip, round, conj, dot, trace = map(_of_arrays, ("clip", "round", "conj", "dot", "trace"))
    argsort, nonzero, repeat, take = map(_of_arrays, ("argsort", "nonzero", "repeat", "take"))
    sort, searchsorted = map(_of_arrays, ("sort", "searchsorted"))

    @property
    def real(self) -> jax.Array:
        """The real parts of the logical values."""
        return self._values().real

    @property
    def imag(self) -> jax.Array:
        """Their imaginary parts."""
        return self._values().imag

    def sum(
        self,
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
        return self.to_array().sum(
            axis, None if dtype is None else as_dtype(dtype), out, keepdims, **_on_values(options)
        )

    def mean(
        self,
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
        return self.to_array().mean(
            axis, None if dtype is None else as_dtype(dtype), out, keepdims, **_on_values(options)
        )

    def all(self, axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any) -> jax.Array:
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
        return self.to_array().all(axis, out, keepdims, **_on_values(options))

    def any(self, axis: Axes = None, out: None = None, keepdims: bool = False, **options: Any) -> jax.Array:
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
        return self.to_array().any(axis, out, keepdims, **_on_values(options))
