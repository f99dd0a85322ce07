"""Puts wrappers around PyTorch's functions."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.jit import _builtins
from torch.utils import _device

# The functions and methods that make a tensor, and take `device` and `pin_memory`.
FACTORIES = (
    *("empty", "zeros", "ones", "full", "rand", "randn", "randint"),
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
    *("empty_strided", "tensor", "as_tensor", "asarray", "scalar_tensor", "arange", "linspace", "logspace"),
    *("eye", "randperm", "normal", "tril_indices", "triu_indices", "hann_window", "hamming_window"),
)
NEW_METHODS = ("new_empty", "new_zeros", "new_ones", "new_full", "new_tensor", "new_empty_strided")
DeviceContext = _device.DeviceContext


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function by `wrapper`, which gets the original as its first argument.

    TorchScript and `with torch.device(...)` know functions by identity, and go on knowing this one.
    """
    _device._device_constructors()  # lists the originals, once and for all
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    builtin = _builtins._find_builtin(original) if owner is torch else None
    if builtin:
        _builtins._register_builtin(wrapped, builtin)
    setattr(owner, name, wrapped)
