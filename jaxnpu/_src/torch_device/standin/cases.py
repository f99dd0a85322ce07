"""The base class of upstream's tests, with its loose assertions."""

import numbers
import random
import unittest
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from typing import Any

import numpy as np
import torch

from jaxnpu._src.accuracy.criteria import Judge
from jaxnpu._src.accuracy.verdict import verdict_on
from jaxnpu._src.base.arrays import to_numpy
from jaxnpu._src.torch_device.aliases import read


def run_tests() -> None:
    unittest.main()


def _on_host(x: Any) -> np.ndarray:
    """The values as an array. A tensor is read through an alias, so that this counts as no operator."""
    return to_numpy(read(x.detach()).clone()) if isinstance(x, torch.Tensor) else np.asarray(x)


def _is_numeric(x: object) -> bool:
    return isinstance(x, torch.Tensor | np.ndarray | numbers.Number | np.bool_)


def _differs(x: Any, y: Any, tolerance: float) -> str | None:
    """How two nests of tensors, storages, numbers and other values differ, if they do."""
    if _is_numeric(x) and _is_numeric(y):
        return _numbers_differ(x, y, tolerance)
    if isinstance(x, Mapping) and isinstance(y, Mapping) and x.keys() == y.keys():
        y = [y[key] for key in x]
        x = list(x.values())
    if not (_is_nest(x) and _is_nest(y)):
        return None if x == y else f"{x!r} is not {y!r}"
    if len(x) != len(y):
        return f"the lengths are {len(x)} and {len(y)}"
    differences = (_differs(a, b, tolerance) for a, b in zip(x, y, strict=True))
    return next(filter(None, differences), None)


def _is_nest(x: object) -> bool:
    """Whether it is compared item by item, in order."""
    has_items = isinstance(x, Iterable | torch.TypedStorage | torch.UntypedStorage) and isinstance(x, Sized)
    return has_items and not isinstance(x, str | bytes | Set | Mapping)


def _numbers_differ(x: Any, y: Any, tolerance: float) -> str | None:
    a = _on_host(x)
    b = _on_host(y)
    # A bare number may stand for a tensor of one element, in any shape.
    has_bare_number = any(isinstance(side, numbers.Number | np.bool_) for side in (x, y))
    if a.shape != b.shape and not (has_bare_number and a.size == b.size == 1):
        return f"the shapes are {a.shape} and {b.shape}"
    are_floats = a.dtype.kind == b.dtype.kind == "f"
    if are_floats and isinstance(y, torch.Tensor) and a.itemsize > 2:
        b = b.astype(a.dtype)
    if _agree(a, b, Judge("allclose", (0, tolerance))):
        return None
    return f"{x} and {y} differ by over {tolerance}"


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    bits = f"u{min(a.itemsize, 8)}"
    return a.dtype == b.dtype and np.array_equal(a.ravel().view(bits), b.ravel().view(bits))


def _agree(a: np.ndarray, b: np.ndarray, judge: Judge) -> bool:
    with np.errstate(all="ignore"):
        return _same_bits(a, b) or verdict_on(a, b, judge).passed


class TestCase(unittest.TestCase):
    precision = 1e-5
    npu_device = "npu:0"
    maxDiff = None

    def setUp(self) -> None:
        for seed in (torch.manual_seed, random.seed):
            seed(666)  # upstream's, on which some of its tests depend

    def _difference(self, x: Any, y: Any, prec: float | str | None) -> str | None:
        return _differs(x, y, self.precision if prec is None or isinstance(prec, str) else prec)

    def assertEqual(  # type: ignore[override]
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
        msg: str = "",
    ) -> None:
        """The third argument is an absolute tolerance, or a message."""
        if exact_dtype and isinstance(x, torch.Tensor):
            super().assertEqual(x.dtype, y.dtype, message)
        difference = self._difference(x, y, prec)
        if difference:
            self.fail(f"{difference}. {prec if isinstance(prec, str) else message or msg}")

    def assertNotEqual(  # type: ignore[override]
        self, x: Any, y: Any, prec: float | str | None = None, message: str = "", msg: str = ""
    ) -> None:
        if not self._difference(x, y, prec):
            self.fail(f"{x} and {y} are equal. {prec if isinstance(prec, str) else message or msg}")

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """`compare`'s criterion "torch_npu", with the caller's limits."""
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            super().assertEqual(len(x), len(y), message)
            for pair in zip(x, y, strict=True):
                self.assertRtolEqual(*pair, prec, prec16, auto_trans_dtype, message)
            return
        a = _on_host(x)
        b = _on_host(y)
        if auto_trans_dtype or isinstance(x, Sequence):
            a = a.astype(b.dtype)
        if isinstance(y, Sequence):
            b = b.astype(a.dtype)
        super().assertEqual((a.shape, a.dtype), (b.shape, b.dtype), message)
        limit = prec16 if a.dtype.name in ("float16", "bfloat16") else prec
        if a.dtype.kind in "iu" and not np.array_equal(a, b):  # upstream forgives integers too
            a = a.astype(np.float64)
            b = b.astype(np.float64)
        if not _agree(a, b, Judge("torch_npu", limit=limit)):
            self.fail(message or f"the values differ by more than {limit}:\n{x}\nand\n{y}")

    def assertExpectedInline(self, actual: str, expected: str) -> None:
        self.assertMultiLineEqual(actual, expected)
