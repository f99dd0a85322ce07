"""The helpers and decorators that upstream's tests import."""

import contextlib
import functools
import inspect
import itertools
import unittest
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from jaxnpu._src.torch_device.record import warn
from jaxnpu._src.torch_device.settings import SETTINGS
from jaxnpu._src.torch_device.standin.device import get_cann_version
from jaxnpu._src.torch_device.standin.operators import npu_format_cast

Test = Callable[..., Any]
Pair = tuple[torch.Tensor, torch.Tensor]
_KEEP_FORMAT = -1


def get_npu_device() -> str:
    return "npu:0"


set_npu_device = get_npu_device


def _on_both(values: np.ndarray, format: int, device: str | None) -> Pair:
    on_cpu = torch.from_numpy(values)
    on_npu = on_cpu.to(device or "npu")
    return on_cpu, on_npu if format == _KEEP_FORMAT else npu_format_cast(on_npu, format)


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: str | None = None
) -> Pair:
    """Uniform values on the CPU and on the device. `item` starts with a NumPy type, a format and a shape."""
    dtype, format, shape = item[:3]
    return _on_both(np.random.uniform(minValue, maxValue, shape).astype(dtype), format, device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = _KEEP_FORMAT,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: str | None = None,
) -> Pair:
    if dtype in (torch.float16, torch.float32):
        values = np.random.uniform(min_value, max_value, shape).astype(f"f{dtype.itemsize}")
    else:
        if dtype == torch.bool:
            values = np.random.randint(0, 2, shape).astype(np.bool_)
        else:
            values = np.random.randint(min_value, max_value + 1, shape).astype(np.int32)
        npu_format = _KEEP_FORMAT
    if no_zero:
        values[values == 0] = 1
    return _on_both(values, npu_format, device)


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    with torch.random.fork_rng(devices=[0], device_type="npu"):
        yield


def check_operators_in_prof(*_: object, **__: object) -> bool:
    warn("check_operators_in_prof checked nothing: the names of a device's kernels are not modelled")
    return True


def SupportedDevices(supported_devices: Sequence[str]) -> Callable[[Test], Test]:
    return unittest.skipUnless(
        f"Ascend{SETTINGS.chip.name}" in supported_devices, f"only on {supported_devices}"
    )


def _version_numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Callable[[Test], Test]:
    is_too_old = _version_numbers(get_cann_version()) < _version_numbers(base_version)
    return unittest.skipIf(is_too_old, f"needs CANN {base_version}")


def skipIfUnsupportMultiNPU(npu_number_needed: int) -> Callable[[Test], Test]:
    return unittest.skipIf(npu_number_needed > torch.npu.device_count(), f"needs {npu_number_needed} devices")


def _varying(parameter: str) -> Callable[..., Callable[[Test], Test]]:
    """A decorator that notes on a test the values that this parameter is to take."""

    def over(*values: object) -> Callable[[Test], Test]:
        def mark(test: Test) -> Test:
            vars(test).setdefault("npu_cases", {})[parameter] = values
            return test

        return mark

    return over


Dtypes = _varying("dtype")
Formats = _varying("format")


def instantiate_tests(cls: type) -> type:
    """Replaces each test that `Dtypes` or `Formats` marked by one for each combination."""
    for name, test in list(vars(cls).items()):
        cases = dict(sorted(getattr(test, "npu_cases", {}).items()))
        if not cases:
            continue
        delattr(cls, name)
        for values in itertools.product(*cases.values()):
            chosen = dict(zip(cases, values, strict=True)) | {"device": "npu"}
            suffix = "".join(f"_{str(value).removeprefix('torch.')}" for value in values)
            setattr(cls, name + suffix, _with_arguments(test, chosen))
    return cls


def _with_arguments(test: Test, chosen: dict[str, object]) -> Test:
    """A test whose parameters are filled in. One named `npu_format` takes what was chosen for "format"."""
    parameters = inspect.signature(test).parameters
    given = {name: value for name in parameters for key, value in chosen.items() if key in name}

    @functools.wraps(test)
    def case(self: unittest.TestCase) -> Any:
        return test(self, **given)

    del case.__wrapped__  # or pytest would take the parameters for fixtures
    return case
