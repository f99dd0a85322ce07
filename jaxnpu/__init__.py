"""A pure-functional model of Huawei Ascend NPU tensors, in JAX.

The public names are listed in `__init__.pyi`. Each is loaded on first use, so that the NumPy functions
and the command line start without JAX.
"""

import lazy_loader as _lazy_loader

__version__ = "0.3.0"

__getattr__, _, _names = _lazy_loader.attach_stub(__name__, __file__)
# Without the submodules, so that `import *` does not hide Python's own `random` and `typing`.
_MODULES = ("ops", "plot", "quant", "random", "rnn", "testing", "torch_device", "tree", "typing")
__all__ = [name for name in _names if name not in _MODULES]


def __dir__() -> list[str]:
    return [*_names, "__version__"]
