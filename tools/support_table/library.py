"""Models of the functions and methods of PyTorch, CANN and C++ itself that checks rely on.

Each gives None where it does not know, as does every function that is not here.
"""

from collections.abc import Callable
from dataclasses import replace

from tools.support_table import dtypes
from tools.support_table.dtypes import dtype_of, is_of
from tools.support_table.values import (
    AtLeast,
    DType,
    Iterator,
    Marker,
    Options,
    Shape,
    Tensor,
    TensorList,
    Value,
    equal,
    negation,
)

_SAME_TENSOR = {"contiguous", "clone", "detach", "get", "value"}
_VIEWS = {"view", "reshape", "unsqueeze", "squeeze", "transpose", "t", "permute", "flatten"}


def find(items: Value, wanted: Value) -> Value:
    """Searches a list, a set, or a map, which is a list of pairs."""
    if isinstance(items, Iterator):
        items = items.items
    if not isinstance(items, tuple):
        return None
    for position, item in enumerate(items):
        key = item[0] if isinstance(item, tuple) and item else item
        matches = equal(key, wanted)
        if matches is None:
            return None
        if matches:
            return Iterator(items[position:])
    return Marker.END


def contains(items: Value, wanted: Value) -> bool | None:
    return negation(equal(find(items, wanted), Marker.END))


def _cast(tensor: Value, dtype: Value, *_: Value) -> Value:
    if isinstance(tensor, Tensor):
        return replace(tensor, dtype=dtype_of(dtype))
    return Tensor(dtype) if isinstance(dtype, DType) else None


def _allocate(first: Value, second: Value = None, *_: Value) -> Value:
    """Allocates with the options that come second, or else like the tensor that comes first."""
    if isinstance(second, Options | DType):
        return Tensor(dtype_of(second))
    return Tensor(first.dtype if isinstance(first, Tensor) else None)


def _is_integral(dtype: Value, with_bool: Value = False) -> bool | None:
    if is_of(dtype, dtypes.BOOL):
        return with_bool if isinstance(with_bool, bool) else None
    return is_of(dtype, dtypes.INTEGER)


def _result_type(a: Value, b: Value) -> Value:
    # Tensors of different types are promoted by their ranks too, which are not known.
    return dtype_of(a) if dtype_of(a) == dtype_of(b) else None


def _same(value: Value = None, *others: Value) -> Value:
    return value


def _if_given(answer: bool) -> Callable[..., Value]:
    """Makes a test whose answer is known for the caller's own tensors, which are on the card."""
    return lambda tensor, *_: answer if isinstance(tensor, Tensor) and tensor.has_elements else None


FUNCTIONS: dict[str, Callable[..., Value]] = {
    # The table is about plain formats, with jit_compile and TORCH_NPU_USE_COMPATIBLE_IMPL off.
    "CheckJitDisable": lambda: True,
    "CheckCompatibleImpl": lambda: False,
    "CheckCompatibleImplFor": lambda key: False,
    **dict.fromkeys(["IsBaseFormatType", "IsOpInputBaseFormat"], lambda *_: True),
    **dict.fromkeys(["is_nz_format", "is_nd_nz_format", "is_nd_nd_nz_format"], lambda *_: False),
    "is_npu": _if_given(True),
    "IsCPUScalar": _if_given(False),
    "is_scalar_wrapped_to_tensor": _if_given(False),
    # Element types.
    "CheckType": lambda dtype, items: contains(items, dtype),
    **dict.fromkeys(["IsFloatingType", "isFloatingType"], lambda dtype: is_of(dtype, dtypes.FLOATING)),
    **dict.fromkeys(["IsComplexType", "isComplexType"], lambda dtype: is_of(dtype, dtypes.COMPLEX)),
    **dict.fromkeys(["IsIntegralType", "isIntegralType"], _is_integral),
    **dict.fromkeys(["CanCast", "canCast"], dtypes.can_cast),
    **dict.fromkeys(["PromoteType", "promoteTypes", "promote_types"], dtypes.promote),
    "result_type": _result_type,
    **dict.fromkeys(["DataType", "ScalarType", "typeMetaToScalarType", "convert_to_acl_data_type"], _same),
    # Tensors.
    **dict.fromkeys(["Cast", "npu_dtype_cast", "_npu_dtype_cast"], _cast),
    "Contiguous": _same,
    **dict.fromkeys(["apply_tensor", "apply_tensor_without_format"], _allocate),
    **dict.fromkeys(["apply_tensor_with_format", "apply_tensor_with_sizes"], _allocate),
    # C++.
    **dict.fromkeys(["static_cast", "const_cast", "move"], _same),
    "find": lambda begin, end, wanted: find(begin, wanted) if end is Marker.END else None,
}


def method(owner: Value, name: str, arguments: list[Value]) -> Value:
    """Calls a method, or with no arguments reads a field."""
    match owner, name, arguments:
        case Tensor(), _, _:
            return _tensor_method(owner, name, arguments)
        case tuple(), _, _:
            return _container_method(owner, name, arguments)
        case TensorList(), "size" | "Size", []:
            return AtLeast(1)
        case TensorList(), "empty", []:
            return False
        case TensorList(), "front" | "back", []:
            return owner.item
        case TensorList(), "materialize" | "vec", []:
            return owner
        case Shape(rank), "size" | "GetDimNum", []:
            return rank
        case Iterator(((_, second), *_)), "second", []:
            return second
        case _, "dtype", [dtype]:
            return Options(dtype_of(dtype))
        case Options(), "device" | "layout" | "memory_format" | "pinned_memory", [_]:
            return owner
        case _, "options", []:
            return Options(None)
        case Marker.NOTHING, "has_value", []:
            return False
        case Marker.NOTHING, "value_or", [default]:
            return default
    return None


def _tensor_method(tensor: Tensor, name: str, arguments: list[Value]) -> Value:
    match name:
        case "GetDataType" | "scalar_type" | "dtype":
            return tensor.dtype
        case "options":
            return Options(tensor.dtype)
        case "dim":
            return tensor.rank
        case "GetViewShape" | "sizes":
            return Shape(tensor.rank)
        case "IsEmpty" if tensor.has_elements:
            return False
        case "numel" | "Size" if tensor.has_elements:
            return AtLeast(1)
        case "defined" if tensor.has_elements:
            return True
        case "is_floating_point":
            return is_of(tensor, dtypes.FLOATING)
        case "is_complex":
            return is_of(tensor, dtypes.COMPLEX)
        case "to" | "toType" if arguments:
            return _cast(tensor, arguments[0])
        case _ if name in _VIEWS and not any(isinstance(each, DType) for each in arguments):
            return replace(tensor, rank=None)
    return tensor if name in _SAME_TENSOR else None


def _container_method(items: tuple[Value, ...], name: str, arguments: list[Value]) -> Value:
    match name, arguments:
        case "begin" | "cbegin", []:
            return Iterator(items) if items else Marker.END
        case "end" | "cend", []:
            return Marker.END
        case "find", [wanted]:
            return find(items, wanted)
        case "count", [wanted]:
            return contains(items, wanted)
        case "at", [key] if all(isinstance(item, tuple) for item in items):
            return method(find(items, key), "second", [])
    return None
