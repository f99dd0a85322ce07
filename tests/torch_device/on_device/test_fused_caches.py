"""The fused operators that write in place: through views, into tiles, and at the cost of what they touch."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch_npu

import jaxnpu as npu
from jaxnpu._src.torch_device.fused.arrays import OnDevice

NZ = 29


def numbers(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).bfloat16()


def tiled(t):
    return torch_npu.npu_format_cast(t.npu(), NZ)


VIEWS = {
    "whole": lambda t: t,
    "one of two": lambda t: t[1],
    "flattened": lambda t: t.view(-1, t.shape[-1]),
    "transposed": lambda t: t.transpose(0, 2),
    "with gaps": lambda t: t[1, 3::2, 1:7],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    ("to_device", "shape"),
    [(lambda t: t.npu(), (3, 16, 20)), (tiled, (3, 16, 16)), (tiled, (3, 17, 20))],
    ids=["plain", "row-major tiles", "ragged tiles"],
)
def test_scatter_nd_update_writes_through_views(to_device, shape, view):
    expected = numbers(*shape)
    base = to_device(expected)
    format = torch_npu.get_npu_format(base)
    target = view(base)
    updates = numbers(2, *target.shape[1:]) + 9
    result = torch_npu.npu_scatter_nd_update_(target, torch.tensor([[2], [0]]).npu(), updates.npu())
    view(expected)[[2, 0]] = updates
    assert result is target
    assert torch.equal(base.cpu(), expected)
    assert torch_npu.get_npu_format(base) == format

    values = view(expected).float().numpy()
    for index in [(), (np.array([1, 0]), slice(1, 3)), (slice(None), np.array([[2, 1]]))]:
        np.testing.assert_array_equal(np.float32(OnDevice(target).take(index)), values[index])


def test_the_other_form_leaves_its_argument():
    x = torch.zeros(2, 2).npu()
    y = torch_npu.npu_scatter_nd_update(x, torch.tensor([[1, 0]]).npu(), torch.ones(1).npu())
    assert (x.tolist(), y.tolist()) == ([[0, 0], [0, 0]], [[0, 0], [1, 0]])


def test_apply_rotary_pos_emb_writes_in_place_into_parts_of_one_tensor():
    qkv = numbers(5, 6, 64)
    cos = numbers(5, 1, 64)
    expected = npu.ops.apply_rotary_pos_emb(qkv[:, :4], qkv[:, 4:5], cos, -cos, "TND")
    on_device = qkv.npu()
    query, key, _ = on_device.split([4, 1, 1], dim=1)
    results = torch_npu.npu_apply_rotary_pos_emb(query, key, cos.npu(), -cos.npu(), "TND")
    assert results[0] is query
    assert results[1] is key
    assert torch.equal(on_device.cpu(), torch.cat([*expected, qkv[:, 5:]], dim=1))


@pytest.mark.parametrize("cache_mode", ["PA", "PA_NZ"])
def test_kv_rmsnorm_rope_cache_writes_in_place_into_parts_of_one_cache(cache_mode):
    cache = numbers(2, 16, 1, 576)
    inputs = (
        numbers(1, 1, 2, 576),
        numbers(512),
        numbers(1, 1, 2, 64),
        -numbers(1, 1, 2, 64),
        torch.tensor([19, 2]),
    )
    expected = npu.ops.kv_rmsnorm_rope_cache(*inputs, *cache.split([64, 512], -1), cache_mode=cache_mode)
    on_device = cache.npu()
    parts = on_device.split([64, 512], -1)
    torch_npu.npu_kv_rmsnorm_rope_cache(*(t.npu() for t in inputs), *parts, cache_mode=cache_mode)
    assert torch.equal(on_device.cpu(), torch.cat(expected[:2], -1))


def test_tokens_go_into_tiled_caches_and_come_back():
    key = numbers(3, 2, 16).npu()
    caches = tiled(torch.zeros(2, 4, 2, 16, 16, dtype=key.dtype))
    torch_npu._npu_reshape_and_cache(key, -key, *caches, torch.tensor([48, 49, 16], dtype=torch.int32).npu())
    assert torch.equal(caches[1, 3, :, 1].cpu(), -key[1].cpu())

    results = torch.empty(2, 3, 32, dtype=key.dtype, device="npu")
    torch_npu.npu_gather_pa_kv_cache(
        *caches, torch.tensor([[3], [1]]).npu(), torch.tensor([2, 1]).npu(), *results
    )
    assert torch.equal(results.cpu(), torch.stack([key, -key]).flatten(2).cpu())


def test_a_refused_call_writes_nothing():
    key = torch.ones(1, 1, 16, dtype=torch.float16).npu()
    cache = torch.zeros(1, 1, 16, 16, dtype=torch.float16).npu()
    with pytest.raises(RuntimeError, match="value must be float16"):
        torch_npu.npu_scatter_pa_kv_cache(key, key.float(), cache, cache.clone(), torch.tensor([0]).npu())
    assert not cache.cpu().any()


def test_a_view_that_overlaps_itself_is_refused():
    x = torch.zeros(3).npu().expand(2, 3)
    with pytest.raises(RuntimeError, match="overlaps itself"):
        torch_npu.npu_scatter_nd_update_(x, torch.tensor([[0]]).npu(), x[:1])


def test_autograd_notices_a_write_and_inference_mode_allows_one():
    arguments = torch.tensor([[0]]).npu(), torch.full((1,), 5.0).npu()
    x = torch.ones(2).npu()
    loss = (torch.ones(2, device="npu", requires_grad=True) * x).sum()
    torch_npu.npu_scatter_nd_update_(x, *arguments)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert torch_npu.npu_scatter_nd_update_(torch.ones(2).npu(), *arguments).tolist() == [5, 1]


@pytest.mark.parametrize(
    ("to_device", "shape"),
    [(lambda t: t.npu(), (64, 128, 256)), (tiled, (1024, 128, 16)), (tiled, (64, 128, 256))],
    ids=["plain", "row-major tiles", "other tiles"],
)
def test_a_write_allocates_nothing_like_the_cache(to_device, shape):
    cache = to_device(torch.zeros(shape, dtype=torch.bfloat16))
    arguments = torch.tensor([[5, 7]]).npu(), torch.ones(1, shape[-1], dtype=cache.dtype).npu()
    torch.npu.reset_peak_memory_stats()
    tracemalloc.start()  # which sees NumPy's arrays, as the device's own count sees its tensors
    try:
        torch_npu.npu_scatter_nd_update_(cache[1:], *arguments)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak + torch.npu.max_memory_allocated() - torch.npu.memory_allocated() < cache.nbytes // 20
    assert cache[6, 7].cpu().all()
