"""Puts wrappers around PyTorch's functions."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.jit import _builtins
from torch.utils import _device

FACTORIES = (
    *("empty", "zeros", "ones", "full", "rand", "randn", "randint"),
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
    *("empty_strided", "tensor", "as_tensor", "asarray", "scalar_tensor", "arange", "linspace", "logspace"),
    *("eye", "randperm", "normal", "tril_indices", "triu_indices", "hann_window", "hamming_window"),
)
NEW_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor", "new_empty_strided")
DeviceContext = _device.DeviceContext


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original first. TorchScript and `with torch.device` still know the function."""
    _device._device_constructors()  # lists the originals, once and for all
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if owner is torch and (builtin := _builtins._find_builtin(original)):
        _builtins._register_builtin(wrapped, builtin)
    setattr(owner, name, wrapped)
