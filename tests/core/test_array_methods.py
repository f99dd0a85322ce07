"""A tensor in code that was written for arrays."""

import einops.array_api
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from tests.support import assert_same_bits, labels

X = -labels((2, 3, 5))  # below the padding's zeros


@pytest.mark.parametrize(
    "call",
    [
        *(lambda x, name=name: getattr(x, name)() for name in ("max", "argmax", "std", "ravel", "transpose")),
        lambda x: x.min(1, keepdims=True),
        lambda x: x.cumsum(axis=-1),
        lambda x: x.swapaxes(0, 2),
        lambda x: x.transpose(2, 0, 1),
        lambda x: x.sum(where=x < -7),
        lambda x: x.clip(-5, -2),
        lambda x: x.copy().real,
        lambda x: np.take(x, [1, 4]),
        lambda x: np.var(x, ddof=1),
        lambda x: einops.array_api.rearrange(x, "a b c -> c (b a)"),
        lambda x: einops.array_api.reduce(x, "a b c -> b", "max"),
        lambda x: einops.array_api.repeat(x, "a b c -> a b c 2"),
    ],
)
def test_methods_work_on_the_values(call):
    assert_same_bits(call(npu.tensor(X, "NZ")), call(jnp.asarray(X)))


def test_attributes_and_numpys_functions_on_loaded_64_bit_data(tmp_path):
    t = npu.tensor(X, "NZ")
    assert (t.sharding, t.device, t.itemsize) == (t.data.sharding, t.data.device, 4)
    assert "abc"[npu.tensor([1, 2])[1]] == "c"
    np.save(tmp_path / "x.npy", [2**40, 1])
    assert np.max(npu.load(tmp_path / "x.npy")) == 2**40


@pytest.mark.parametrize(
    ("shape", "format", "axes", "base"),
    [
        ((3, 2, 18, 20), "FRACTAL_Z", "HWCN", (20, 18, 3, 2)),
        ((3, 2, 18, 20), "FRACTAL_Z", "HWIO", (20, 18, 3, 2)),
        ((3, 18, 20), "FRACTAL_Z", "WCN", (20, 18, 1, 3)),
        ((18, 20), "FRACTAL_Z", "ND", (20, 18, 1, 1)),
        ((2, 3, 4, 18, 20), "FRACTAL_Z_3D", "DHWCN", (20, 18, 2, 3, 4)),
        ((2, 4, 5, 18), "NC1HWC0", "NHWC", (2, 18, 4, 5)),
        ((2, 18, 4, 5), "NHWC", "NCHW", (2, 4, 5, 18)),
    ],
)
def test_axes_keep_the_shape_over_the_base_that_the_format_needs(shape, format, axes, base):
    t = npu.tensor(x := labels(shape), format, axes=axes)
    assert t.base_sizes == base
    assert_same_bits(t, x)
    assert_same_bits(t.data, npu.to_physical(x, format, axes=axes))
