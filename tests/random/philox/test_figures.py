"""Replays the Ascend 950's kernels as run on a CPU, and digits that people printed on NVIDIA cards."""

import collections
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu.random import Gpu, Philox
from tests.support import digest, figures

ASCEND, CUDA = figures("philox_ascend"), figures("philox_cuda", "printed")
LEFT_OUT = ("multinomial", "dropout_gen_mask", "dropout_sum")


def draw(gen, case, shape, **options):
    name, dtype, p = case["distribution"], case["dtype"], case["params"]
    if name == "randint":
        unbounded = p["unroll"] == 4 and p["high"] - p["low"] >= 2**28
        return gen.randint(shape, *((None, None) if unbounded else (p["low"], p["high"])), dtype, **options)
    if name == "randperm":
        return gen.permutation(p["n"], dtype)
    if name == "bernoulli":
        ramp = (np.arange(math.prod(shape)) % 101 / 100).astype(np.float32)
        values, gen = gen.bernoulli(ramp if p["p"] == "ramp" else p["p"], shape)
        return values.astype(dtype), gen
    return getattr(gen, name)(shape, dtype, *p.values(), **options)


def check(values, case, expected):
    values, exact = np.asarray(values), np.asarray(expected).astype(np.asarray(values).dtype)
    if case["compare"] == "exact":
        assert values.tobytes() == exact.tobytes()
    elif values.itemsize == 2:
        assert np.abs(values.view(np.int16).astype(int) - exact.view(np.int16)).max() <= 1
    else:
        scale = case["params"].get("std", 1 / case["params"].get("rate", 1))
        np.testing.assert_allclose(values, expected, rtol=1e-6, atol=4e-6 * scale)


def test_what_is_left_out():
    names = [case["distribution"] for case in ASCEND] + [case["steps"][0]["distribution"] for case in CUDA]
    left_out = collections.Counter(name for name in names if name in LEFT_OUT)
    assert (len(names), left_out) == (74, {"multinomial": 2, "dropout_gen_mask": 2, "dropout_sum": 2})


def named(*names):
    cases = [case for case in ASCEND if case["distribution"] in names]
    return pytest.mark.parametrize(
        "case", cases, ids=lambda c: f"{c['distribution']}-{c['dtype']}-{c['shape']}"
    )


@named("uniform", "normal", "exponential", "randint", "bernoulli", "randperm")
def test_ascend(case):
    gen, shape = Philox(case["seed"], case["offset"]), tuple(case["shape"])
    with jax.enable_x64(case["dtype"] == "int64"):
        if math.prod(shape) > 3e6:
            windows = [tuple(slice(i, i + 1) for i in np.unravel_index(at, shape)) for at in case["indices"]]
            values = np.concatenate([np.ravel(draw(gen, case, shape, window=w)[0]) for w in windows])
        else:
            whole = draw(gen, case, shape)[0]
            values = np.ravel(whole)[case["indices"]]
            assert case["compare"] != "exact" or digest(whole) == case["sha256"]
    check(values, case, case["values"])


def test_the_published_numbers_of_the_coalescing_bug():
    (case,) = [case for case in ASCEND if "published" in case]
    for at, printed in zip(*case["published"].values(), strict=True):
        window = tuple(slice(i, i + 1) for i in np.unravel_index(at, case["shape"]))
        assert draw(Philox(42, 80), case, case["shape"], window=window)[0].item() == pytest.approx(
            printed, rel=5e-6
        )


@named("dropout")
def test_ascend_dropout(case):
    n = math.prod(case["shape"])
    x = jnp.asarray((np.arange(n) % 251 - 125) / 8, case["dtype"]).reshape(case["shape"])
    (y, mask), _ = jax.jit(lambda gen, x: gen.dropout(x, case["params"]["p"]))(
        Philox(case["seed"], case["offset"]), x
    )
    check(np.ravel(y)[case["indices"]], case, case["values"])
    assert np.ravel(mask)[case["indices"]].tolist() == case["keep"]
    packed, padding = np.split(np.asarray(npu.random.pack_mask(mask)), [-(-n // 8)])
    assert (packed.size + padding.size, padding.any()) == (16 * -(-n // 128), False)
    if "mask_hex" in case:
        assert packed.tobytes().hex() == case["mask_hex"]
    else:
        assert (digest(packed), digest(y)) == (case["mask_sha256"], case["sha256"])


@pytest.mark.parametrize(
    "case",
    [case for case in CUDA if case["steps"][0]["distribution"] not in LEFT_OUT],
    ids=lambda c: c["url"][-12:],
)
def test_cuda(case):
    gen = Philox(
        case["seed"], device=Gpu(case["sm_count"], case["max_threads_per_sm"]) if case["sm_count"] else "T4"
    )
    for step in case["steps"]:
        if step["distribution"] == "dropout_zero_positions":
            (y, _), gen = gen.dropout(np.ones(step["shape"], np.float32), step["params"]["p"])
            values = np.flatnonzero(np.asarray(y) == 0)[[0, 1, 2, -3, -2, -1]]
        else:
            whole, gen = draw(gen, step, step["shape"])
            values = np.ravel(whole)[step["indices"]]
        for value, printed in zip(values, step["printed"], strict=True):
            assert abs(value - float(printed)) <= 0.5 * 10 ** -len(printed.partition(".")[2]) + 2e-6
