"""Arithmetic and comparisons, computed on the logical values."""

# These methods are only ever called on an `NpuTensor`. mypy objects to a `self` that is a subclass.
# mypy: disable-error-code="misc"

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxnpu._src.base.arrays import TensorBase, is_torch
from jaxnpu._src.core.inputs import as_array, is_python_value, promoted
from jaxnpu._src.placement.chips import check_operator_rank

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor

_ARRAYS = TensorBase | jax.Array | np.ndarray | np.generic


def _unary(operation: Callable[[Any], Any]) -> Callable[["NpuTensor"], "NpuTensor"]:
    """Makes the method for an operator of one operand."""
    name = operation.__name__

    def method(self: "NpuTensor") -> "NpuTensor":
        check_operator_rank(name, self.shape)
        with jax.named_scope(f"npu.{name}"):
            return self._from_values(operation(self.to_array()))

    return method


def _binary(
    operation: Callable[[Any, Any], Any], *, reflected: bool = False
) -> Callable[["NpuTensor", object], "NpuTensor"]:
    """Makes the method for an operator of two operands. If it is `reflected`, the tensor is the right one."""
    name = operation.__name__.rstrip("_")  # `operator.and_` is "and"

    def method(self: "NpuTensor", other: Any) -> "NpuTensor":
        if not (is_python_value(other) or is_torch(other) or isinstance(other, _ARRAYS)):
            return NotImplemented
        other = _as_operand(other, self.dtype)
        check_operator_rank(name, self.shape, getattr(other, "shape", ()))
        with jax.named_scope(f"npu.{name}"):
            values = self.to_array()
            result = operation(other, values) if reflected else operation(values, other)
            return self._from_values(result)

    return method


def _as_operand(other: Any, dtype: np.dtype) -> jax.Array | complex:
    """Converts what is combined with a tensor of `dtype`. Numbers stay weakly typed, to take that type."""
    if isinstance(other, np.generic) and is_python_value(other):
        other = other.item()
    if isinstance(other, int | float | complex) or getattr(other, "weak_type", False):
        return other
    array = as_array(other, "operand")
    promoted(dtype, array.dtype)  # raises if JAX would narrow the result
    return array


class Operators:
    """The operators of `NpuTensor`.

    Results are row-major, in the format of their rank, as aclnn's operators allocate them.
    """

    __slots__ = ()
    __array_priority__ = 200  # a NumPy array on the left hands the operation over
    __hash__ = None  # type: ignore[assignment]

    __neg__ = _unary(operator.neg)
    __pos__ = _unary(operator.pos)
    __abs__ = _unary(operator.abs)
    __invert__ = _unary(operator.invert)

    __add__ = _binary(operator.add)
    __radd__ = _binary(operator.add, reflected=True)
    __sub__ = _binary(operator.sub)
    __rsub__ = _binary(operator.sub, reflected=True)
    __mul__ = _binary(operator.mul)
    __rmul__ = _binary(operator.mul, reflected=True)
    __truediv__ = _binary(operator.truediv)
    __rtruediv__ = _binary(operator.truediv, reflected=True)
    __floordiv__ = _binary(operator.floordiv)
    __rfloordiv__ = _binary(operator.floordiv, reflected=True)
    __mod__ = _binary(operator.mod)
    __rmod__ = _binary(operator.mod, reflected=True)
    __pow__ = _binary(operator.pow)
    __rpow__ = _binary(operator.pow, reflected=True)
    __matmul__ = _binary(operator.matmul)
    __rmatmul__ = _binary(operator.matmul, reflected=True)
    __and__ = _binary(operator.and_)
    __rand__ = _binary(operator.and_, reflected=True)
    __or__ = _binary(operator.or_)
    __ror__ = _binary(operator.or_, reflected=True)
    __xor__ = _binary(operator.xor)
    __rxor__ = _binary(operator.xor, reflected=True)
    __lshift__ = _binary(operator.lshift)
    __rlshift__ = _binary(operator.lshift, reflected=True)
    __rshift__ = _binary(operator.rshift)
    __rrshift__ = _binary(operator.rshift, reflected=True)

    __lt__ = _binary(operator.lt)
    __le__ = _binary(operator.le)
    __gt__ = _binary(operator.gt)
    __ge__ = _binary(operator.ge)
    __eq__ = _binary(operator.eq)  # type: ignore[assignment]
    __ne__ = _binary(operator.ne)  # type: ignore[assignment]

    def __bool__(self: "NpuTensor") -> bool:
        return bool(self._values())

    def __int__(self: "NpuTensor") -> int:
        return int(self.item())

    def __float__(self: "NpuTensor") -> float:
        return float(self.item())

    def __complex__(self: "NpuTensor") -> complex:
        return complex(self.item())

    def __index__(self: "NpuTensor") -> int:
        return operator.index(self._values())

    def __format__(self: "NpuTensor", spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)
