"""Compares with PyTorch on whatever NVIDIA card is present."""

import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu.random import Gpu, Philox
from tests.support import assert_same_bits

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def seeded():
    card = torch.cuda.get_device_properties(0)
    torch.cuda.manual_seed(2**40 + 7)
    return Philox(2**40 + 7, device=Gpu(card.multi_processor_count, card.max_threads_per_multi_processor))


def on_host(x):
    return np.asarray(npu.from_torch(x))


def offset():
    return torch.cuda.default_generators[0].get_offset()


@pytest.mark.parametrize("n", [1000, 3_000_001, 3_000_008])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_distribution(n, dtype):
    gen, x = seeded(), torch.empty(n, dtype=getattr(torch, dtype), device="cuda")
    close = {"rtol": max(1e-6, torch.finfo(x.dtype).eps), "atol": 1.2e-5}
    ours, gen = gen.uniform(n, dtype, -2.5, 7.25)
    assert_same_bits(ours, on_host(x.uniform_(-2.5, 7.25)))
    ours, gen = gen.normal(n, dtype, 2.0, 3.0)
    np.testing.assert_allclose(ours.astype("float32"), on_host(x.normal_(2, 3).float()), **close)
    ours, gen = gen.exponential(n, dtype, 1.5)
    np.testing.assert_allclose(ours.astype("float32"), on_host(x.exponential_(1.5).float()), **close)
    for high in (1000, 2**30):
        ours, gen = gen.randint(n, -5, high)
        assert_same_bits(ours, on_host(torch.randint(-5, high, (n,), dtype=torch.int32, device="cuda")))
    ours, gen = gen.bernoulli(0.3, n)
    assert_same_bits(ours, on_host(torch.empty(n, dtype=torch.bool, device="cuda").bernoulli_(0.3)))
    p = torch.linspace(0, 1, n, device="cuda")
    ours, gen = gen.bernoulli(on_host(p))
    assert_same_bits(ours, on_host(torch.bernoulli(p).bool()))
    ours, gen = gen.dropout(on_host(x), 0.2)
    for mine, theirs in zip(ours, torch.native_dropout(x, 0.2, True), strict=True):
        assert_same_bits(mine, on_host(theirs))
    assert gen.offset == offset()


@pytest.mark.parametrize("n", [10, 25000, 3_000_001])
def test_permutation(n):
    ours, gen = seeded().permutation(n)
    assert_same_bits(ours, on_host(torch.randperm(n, device="cuda").int()))
    assert gen.offset == offset()


def test_a_tensor_over_2_gib():
    gen, n = seeded(), 2**29 + 12345
    theirs = torch.rand(n, device="cuda")
    for start in (0, n // 2 - 500, n - 1000):
        ours, after = gen.uniform(n, window=np.s_[start : start + 1000])
        assert_same_bits(ours, on_host(theirs[start : start + 1000]))
    assert after.offset == offset()
