"""Calls of every operator, each with a formula in PyTorch's float64. A file of this folder lists `CASES`."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu


@dataclass(frozen=True)
class Case:
    """One call.

    Attributes:
      name: the function in `npu.ops`, and after a space what is particular to this call.
      arguments: by name. Arrays are NumPy's, alone or in lists.
      reference: takes the same arguments but `chip`, with tensors for arrays and float64 for floats. It
        gives the first few results, with None for one that it does not know and NaN where nothing is written.
      gradients: the arguments whose gradients are compared with the reference's.
      tolerance: of a result or a gradient, over its largest value. By default a few last places of its type.
      codes_off_by: how far integer results may be from the reference's, which rounds no step.
      on_device: makes the call of `torch_npu`, from that module and the arguments as the device's tensors. It
        gives the function's results. By default the operator of that name is called.
      never_tiled: the arguments whose format chooses the mode, so that tiling them would make another call.
      never_changed: the floats that stand for a rule, so that other values would be refused.
      device_chip: the chip whose device runs it, if its arguments name none.
      needs_x64: whether JAX can run it only in its x64 mode.
      is_slow: whether it runs only with the slow tests. Each operator has one case that does not.
    """

    name: str
    arguments: dict = field(repr=False)
    reference: Callable
    gradients: tuple[str, ...] = ()
    tolerance: float | None = None
    codes_off_by: int = 0
    on_device: Callable | None = None
    never_tiled: tuple[str, ...] = ()
    never_changed: tuple[str, ...] = ()
    device_chip: str = "910B"
    needs_x64: bool = False
    is_slow: bool = False

    @property
    def function(self):
        return getattr(npu.ops, self.name.split()[0])

    def call(self, **changed):
        """The results as a flat list, with some arguments changed."""
        arguments = self.arguments | changed
        first = next(iter(inspect.signature(self.function).parameters))
        return flat(self.function(arguments.pop(first), **arguments))

    @property
    def arrays(self):
        return {name: value for name, value in self.arguments.items() if is_arrays(value)}


def is_arrays(value):
    return isinstance(value[0] if isinstance(value, list) and value else value, np.ndarray)


def flat(results):
    if isinstance(results, list | tuple):
        return [leaf for each in results for leaf in flat(each)]
    return [results]


def normal(*shape, dtype="bfloat16", seed=0):
    return (
        np.random.default_rng([seed, *shape]).standard_normal(shape).astype(getattr(ml_dtypes, dtype, dtype))
    )


def assert_close(actual, expected, tolerance=None, codes_off_by=0):
    """Floats agree to a share of the largest, which by default is a few last places of `actual`'s type."""
    actual = np.asarray(actual)
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind in "biu":
        np.testing.assert_allclose(actual.astype(np.int64), expected.astype(np.int64), 0, codes_off_by)
        return
    if tolerance is None:
        tolerance = max(2 * float(ml_dtypes.finfo(actual.dtype).eps), 1e-5)
    expected = expected.astype(np.float64)
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, 0, tolerance * largest)


def all_cases():
    files = (importlib.import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__))
    return [case for file in files for case in file.CASES]


def as_parameters(cases, marks=lambda case: ()):
    return [
        pytest.param(case, id=case.name, marks=[*marks(case), *([pytest.mark.slow] if case.is_slow else [])])
        for case in cases
    ]
