"""Replays what upstream's code gave on a CPU, on each array library."""

import functools
import math

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.base.arrays import to_numpy, to_torch
from tests.support import digest, figures, needs_torch

CASES = figures("quantised")


def built(spec):
    dtype, i = np.dtype(getattr(ml_dtypes, spec["dtype"], spec["dtype"])), np.arange(math.prod(spec["shape"]))
    if "mod" in spec:
        (a, m, low), (e, run, span) = spec["mod"], spec.get("exp", (0, 1, 1))
        flat = (((a * i) % m + low) * 2.0 ** (e + i // run % span)).astype(dtype)
    elif "values" in spec:
        flat = np.pad(np.float64(spec["values"]), (0, i.size - len(spec["values"]))).astype(dtype)
    else:
        start, step = spec.get("bit_steps", (0, 0))
        bits = [int(word, 16) for word in spec.get("bits", "").split()] or [
            start + step * k for k in range(i.size)
        ]
        flat = np.array([word % 256**dtype.itemsize for word in bits], f"u{dtype.itemsize}").view(dtype)
    return flat.reshape(spec["shape"])


def cache_write(tokens, slots, pages, page_size):
    cache = npu.zeros((pages, page_size, tokens.shape[1]), tokens.dtype, format="NZ")
    rows = cache.view(pages * page_size, -1).at[jnp.array(slots)]
    data = rows.set(tokens, mode="drop", wrap_negative_indices=False).data
    return data.reshape(pages, -1, page_size, data.shape[-1])


FAMILIES = {
    "pack_int4": npu.pack_int4,
    "unpack_int4": npu.unpack_int4,
    "pack_int4_nz": lambda x: npu.pack_int4(npu.tensor(x, "NZ")).data,
    "mx_round_trip": lambda x, dtype, **options: npu.quant.dequantize_mx(
        *npu.quant.quantize_mx(x, dtype, **options), **options
    ),
    "cache_write": cache_write,
    "read_merged_nz": lambda x, shape: npu.to_logical(x, "NZ", shape),
    **{name: getattr(npu.quant, name) for name in npu.quant.__all__},
}


def as_recorded(result, recorded, case):
    x = to_numpy(result)
    if case["family"] == "quantize_mx":
        return (x.astype(ml_dtypes.float4_e2m1fn) if x.dtype == np.float32 else x).view(np.uint8)
    if recorded["dtype"] == "float32":
        return np.where(np.isnan(x), np.float32("nan"), x.astype(np.float32))
    return x


@pytest.mark.parametrize("library", ["numpy", "jit", "torch"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_figures(case, library):
    call = functools.partial(FAMILIES[case["family"]], **case["params"])
    inputs, kind = [built(spec) for spec in case["inputs"]], np.ndarray
    if library == "torch":
        kind = needs_torch().Tensor
        inputs = [to_torch(x.astype(np.float32) if "float4" in x.dtype.name else x) for x in inputs]
    if library == "jit":
        call = jax.jit(call)
    if library == "jit" or case["family"] in ("pack_int4_nz", "cache_write"):
        kind = jax.Array
    with jax.enable_x64(case["family"].endswith("pack_scale")):
        results = call(*inputs)
    for result, recorded in zip(
        results if type(results) is tuple else [results], case["outputs"], strict=True
    ):
        assert isinstance(result, kind)
        x = as_recorded(result, recorded, case)
        assert (list(x.shape), x.dtype.name, digest(x)) == (
            recorded["shape"],
            recorded["dtype"],
            recorded["sha256"],
        )
