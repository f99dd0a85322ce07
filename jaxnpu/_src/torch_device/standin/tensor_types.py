"""`torch.npu.FloatTensor` and its kin."""

from typing import Any

import torch

from jaxnpu._src.torch_device.devices import is_npu


class TensorType(type):
    """The class of `torch.npu.FloatTensor`, which makes such tensors and knows them in `isinstance`."""

    dtype: torch.dtype

    def __instancecheck__(cls, instance: Any) -> bool:
        return is_npu(instance) and instance.dtype == cls.dtype

    def __call__(cls, *args: Any, device: torch.device | str | None = None) -> torch.Tensor:
        return getattr(torch, cls.__name__)(*args).to(device or "npu")


class StorageType(type):
    """The same for `torch.npu.FloatStorage`."""

    dtype: torch.dtype

    def __instancecheck__(cls, instance: Any) -> bool:
        is_typed = isinstance(instance, torch.TypedStorage)
        return is_typed and instance.device.type == "npu" and instance.dtype == cls.dtype

    def __call__(cls, *args: Any) -> torch.TypedStorage:
        return torch.TypedStorage(*args, dtype=cls.dtype, device="npu")


_NAMES = ("Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double")


def _types() -> dict[str, type]:
    types: dict[str, type] = {}
    for name in _NAMES:
        attributes = {"dtype": getattr(torch, f"{name}Tensor").dtype, "__module__": "torch.npu"}
        types[f"{name}Tensor"] = TensorType(f"{name}Tensor", (), attributes)
        types[f"{name}Storage"] = StorageType(f"{name}Storage", (), attributes)
    return types


BY_NAME = _types()


def named(kind: object) -> TensorType | None:
    """What `Tensor.type` was given, if it is one of these or its name."""
    if isinstance(kind, str) and kind.startswith("torch.npu."):
        kind = BY_NAME.get(kind.removeprefix("torch.npu."))
    return kind if isinstance(kind, TensorType) else None
