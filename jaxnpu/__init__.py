"""A pure-functional model of Huawei Ascend NPU tensors, in JAX.

Names are loaded on first use, so that the NumPy functions and the command line start without JAX.
"""

import importlib as _importlib
import typing as _typing

__version__ = "0.1.0"

_HOMES = {
    "accuracy.compare": ("compare",),
    "accuracy.report": ("Report",),
    "core.copies": ("clone", "contiguous", "copy_into", "format_cast", "resize"),
    "core.factories": (
        *("empty", "empty_like", "empty_strided", "from_physical", "from_torch", "full", "full_like"),
        *("ones", "ones_like", "tensor", "zeros", "zeros_like"),
    ),
    "core.joins": ("concatenate", "stack", "unstack"),
    "core.select": ("masked_select",),
    "core.tensor": ("NpuTensor",),
    "io.tensors": ("load", "save"),
    "layout.chips": ("Chip",),
    "layout.convert": ("storage_sizes", "to_logical", "to_physical"),
    "layout.formats": ("Format",),
    "layout.nibbles": ("pack_int4", "unpack_int4"),
}
_SUBMODULES = ("plot", "random", "rnn", "testing")

__all__ = [
    "Chip",
    "Format",
    "NpuTensor",
    "Report",
    "clone",
    "compare",
    "concatenate",
    "contiguous",
    "copy_into",
    "empty",
    "empty_like",
    "empty_strided",
    "format_cast",
    "from_physical",
    "from_torch",
    "full",
    "full_like",
    "load",
    "masked_select",
    "ones",
    "ones_like",
    "pack_int4",
    "resize",
    "save",
    "stack",
    "storage_sizes",
    "tensor",
    "to_logical",
    "to_physical",
    "unpack_int4",
    "unstack",
    "zeros",
    "zeros_like",
]

if _typing.TYPE_CHECKING:
    from jaxnpu._src.accuracy.compare import compare
    from jaxnpu._src.accuracy.report import Report
    from jaxnpu._src.core.copies import clone, contiguous, copy_into, format_cast, resize
    from jaxnpu._src.core.factories import (
        empty,
        empty_like,
        empty_strided,
        from_physical,
        from_torch,
        full,
        full_like,
        ones,
        ones_like,
        tensor,
        zeros,
        zeros_like,
    )
    from jaxnpu._src.core.joins import concatenate, stack, unstack
    from jaxnpu._src.core.select import masked_select
    from jaxnpu._src.core.tensor import NpuTensor
    from jaxnpu._src.io.tensors import load, save
    from jaxnpu._src.layout.chips import Chip
    from jaxnpu._src.layout.convert import storage_sizes, to_logical, to_physical
    from jaxnpu._src.layout.formats import Format
    from jaxnpu._src.layout.nibbles import pack_int4, unpack_int4

    from . import plot as plot
    from . import random as random
    from . import rnn as rnn
    from . import testing as testing
else:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _importlib.import_module(f"jaxnpu.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(f"jaxnpu._src.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'jaxnpu' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *_SUBMODULES, "__version__"})
