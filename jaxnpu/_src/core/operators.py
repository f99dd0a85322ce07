"""Arithmetic and comparisons, computed on the logical values."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxnpu._src.base.arrays import is_torch
from jaxnpu._src.core.attributes import Attributes
from jaxnpu._src.core.inputs import as_array, is_python_value, promoted
from jaxnpu._src.placement.chips import check_operator_rank

if TYPE_CHECKING:
    from jaxnpu._src.core.tensor import NpuTensor


def _unary(operation: Callable[[Any], Any]) -> Callable[["Operators"], "NpuTensor"]:
    def method(self: "Operators") -> Any:
        check_operator_rank(operation.__name__, self.shape)
        with jax.named_scope(f"npu.{operation.__name__}"):
            return self._of(operation(self.to_array()))

    return method


def _binary(
    operation: Callable[[Any, Any], Any], *, reflected: bool = False
) -> Callable[["Operators", object], "NpuTensor"]:
    def method(self: "Operators", other: Any) -> Any:
        if isinstance(other, np.generic) and is_python_value(other):
            other = other.item()
        if not (is_python_value(other) or is_torch(other) or isinstance(other, _ARRAYS)):
            return NotImplemented
        # Numbers stay weakly typed, so that they take the tensor's type.
        if not (isinstance(other, int | float | complex) or getattr(other, "weak_type", False)):
            other = as_array(other, "operand")
            promoted(self.dtype, other.dtype)
        check_operator_rank(name := operation.__name__.rstrip("_"), self.shape, getattr(other, "shape", ()))
        with jax.named_scope(f"npu.{name}"):
            return self._of(
                operation(other, self.to_array()) if reflected else operation(self.to_array(), other)
            )

    return method


_ARRAYS = Attributes | jax.Array | np.ndarray | np.generic


class Operators(Attributes):
    """Results are row-major, in the format of their rank, as aclnn's operators allocate them."""

    __slots__ = ()
    __array_priority__ = 200  # a NumPy array on the left hands the operation over
    __hash__ = None  # type: ignore[assignment]

    __neg__, __pos__ = _unary(operator.neg), _unary(operator.pos)
    __abs__, __invert__ = _unary(operator.abs), _unary(operator.invert)
    __add__, __radd__ = _binary(operator.add), _binary(operator.add, reflected=True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, reflected=True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, reflected=True)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv), _binary(operator.floordiv, reflected=True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, reflected=True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, reflected=True)
    __matmul__, __rmatmul__ = _binary(operator.matmul), _binary(operator.matmul, reflected=True)
    __and__, __rand__ = _binary(operator.and_), _binary(operator.and_, reflected=True)
    __or__, __ror__ = _binary(operator.or_), _binary(operator.or_, reflected=True)
    __xor__, __rxor__ = _binary(operator.xor), _binary(operator.xor, reflected=True)
    __lshift__, __rlshift__ = _binary(operator.lshift), _binary(operator.lshift, reflected=True)
    __rshift__, __rrshift__ = _binary(operator.rshift), _binary(operator.rshift, reflected=True)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return bool(self._values())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self._values())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)
