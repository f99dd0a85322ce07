"""What attention does only on the device: its generator, its other spellings and its arguments on the CPU."""

import numpy as np
import pytest
import torch
import torch_npu
from torch.nn.functional import scaled_dot_product_attention

import jaxnpu as npu
from jaxnpu._src.base.caller import NpuWarning
from tests.ops.cases import serving
from tests.support import compilations


def randn(*shape, dtype=torch.float16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype).npu()


def qkv(*shape, dtype=torch.float16):
    return [randn(*shape, dtype=dtype, seed=seed) for seed in range(3)]


def test_dropout_takes_its_state_from_the_generator_and_its_mask_is_that_of_dropout():
    inputs = qkv(2, 2, 8, 8)
    torch.manual_seed(-7)
    first = torch_npu.npu_fusion_attention(*inputs, 2, "BNSD", keep_prob=0.75)
    without = torch_npu.npu_fusion_attention(*inputs, 2, "BNSD")
    with pytest.warns(NpuWarning, match="ignores seed and offset"):
        second = torch_npu.npu_fusion_attention(*inputs, 2, "BNSD", keep_prob=0.75, seed=5)
    assert [first[4:], without[4:], second[4:]] == [(-7, 0, 256), (0, 0, 256), (-7, 12, 256)]

    torch.manual_seed(-7)
    _, mask = torch.native_dropout(inputs[0], 0.25, True)
    assert torch.equal(torch_npu._npu_dropout_gen_mask(inputs[0], [2, 2, 8, 8], 0.25, -7, 0), mask)
    given = torch_npu.npu_fusion_attention(*inputs, 2, "BNSD", keep_prob=0.75, dropout_mask=mask, seed=3)
    assert torch.equal(given[0], first[0])
    assert given[4] == 3
    assert torch.npu.default_generators[0].get_offset() == 12


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", "_v3"])
def test_backward_drops_as_the_gradient_operator_does_and_compiles_once(suffix):
    inputs = [x.requires_grad_() for x in qkv(9, 2, 8, dtype=torch.float32)]
    dy = randn(9, 2, 8, dtype=torch.float32, seed=3)
    for ends in ([4, 9], [2, 9]):
        ends = torch.tensor(ends) if suffix else ends
        options = {"keep_prob": 0.6, "actual_seq_qlen": ends, "actual_seq_kvlen": ends}
        with compilations() as compiled:
            results = getattr(torch_npu, f"npu_fusion_attention{suffix}")(*inputs, 2, "TND", **options)
            gradients = torch.autograd.grad(results[0], inputs, dy)
        names = ("attention_in", "softmax_max", "softmax_sum", "softmax_in", "seed", "offset", "numels")
        saved = dict(zip(names, results, strict=False))
        backward = getattr(torch_npu, f"npu_fusion_attention_grad{suffix}")
        *expected, dpse, _ = backward(*inputs, dy, 2, "TND", **options, **saved)
        torch.testing.assert_close([x.cpu() for x in gradients], [x.cpu() for x in expected])
        assert dpse is None
    assert compiled == []


def test_v3_gives_its_state_as_tensors_on_the_cpu():
    torch.manual_seed(9)
    *_, seed, offset = torch_npu.npu_fusion_attention_v3(*qkv(1, 4, 8), 1, "BSH", keep_prob=0.5)
    torch.testing.assert_close([seed, offset], [torch.tensor([9]), torch.tensor([0])])


@pytest.mark.chips("950")
def test_the_950_lacks_v3_and_its_mask_is_not_known():
    with pytest.raises(RuntimeError, match="the 950 lacks"):
        torch_npu.npu_fusion_attention_v3(*qkv(1, 4, 8), 1, "BSH")
    with pytest.warns(NpuWarning, match="not the 950's"):
        torch_npu.npu_fusion_attention(*qkv(1, 4, 8), 1, "BSH", keep_prob=0.5)


def test_a_gradient_for_pse_warns():
    with pytest.warns(NpuWarning, match="pse unwritten"):
        torch_npu.npu_fusion_attention(*qkv(1, 4, 8), 1, "BSH", pse=randn(1, 1, 4, 4).requires_grad_())


@pytest.mark.parametrize(("suffix", "flag"), [("", "softmax_lse_flag"), ("_v2", "return_softmax_lse")])
def test_the_out_overload_writes_its_list(suffix, flag):
    name = f"npu_fused_infer_attention_score{suffix}"
    operator = getattr(torch_npu, name)
    inputs = qkv(2, 3, 8)
    workspace = getattr(torch_npu, f"_{name}_get_max_workspace")(*inputs)
    assert (workspace.shape, workspace.dtype, workspace.device.type) == ((0,), torch.uint8, "npu")
    assert hasattr(torch.ops.npu, f"_{name}_get_max_workspace")

    out = [randn(2, 3, 8), randn(2, 1, 3, 1, dtype=torch.float32)]
    results = operator.out(*inputs, workspace=workspace, out=out, **{flag: True})
    for result, target, expected in zip(results, out, operator(*inputs, **{flag: True}), strict=True):
        assert result is target
        assert torch.equal(target, expected)
    placeholder = torch.ones(1, device="npu")
    assert operator.out(*inputs, out=[out[0], placeholder])[1].item() == 1
    with pytest.raises(RuntimeError, match="attention_out must have shape"):
        operator.out(*inputs, out=[out[0][:1], placeholder])


def test_lengths_for_inference_may_be_a_tensor():
    by_list, by_tensor = (
        torch_npu.npu_fused_infer_attention_score(*qkv(2, 3, 8), actual_seq_lengths_kv=lengths)[0]
        for lengths in ([1, 2], torch.tensor([1, 2], dtype=torch.int32))
    )
    assert torch.equal(by_tensor, by_list)


def paged_arguments(dtype=torch.float16):
    cache = randn(4, 16, 2, 16, dtype=dtype)
    table = torch.tensor([[3, 1]], dtype=torch.int32).npu()
    query, out, _ = qkv(1, 4, 16, dtype=dtype)
    return [query, cache, cache, 2, 4, 0.5, table, torch.tensor([20], dtype=torch.int32), out]


def test_paged_attention_takes_its_lengths_on_the_cpu():
    arguments = paged_arguments()
    assert torch_npu._npu_paged_attention_get_workspace(*arguments).numel() == 0
    arguments[7] = arguments[7].npu()
    with pytest.raises(RuntimeError, match="context_lens on the CPU"):
        torch_npu._npu_paged_attention(*arguments)


def on_device(arguments, **changed):
    """A case's arguments as tensors, with its lengths of queries on the CPU."""
    tensors = {name: torch.tensor(x) for name, x in arguments.items() if isinstance(x, np.ndarray)}
    moved = {name: t if name == "seq_len" else t.npu() for name, t in tensors.items()}
    return {name: x for name, x in (arguments | moved | changed).items() if name != "chip"}


@pytest.mark.chips("310P")
def test_the_310p_takes_tiled_pages_and_their_lengths_on_the_device():
    arguments = on_device(serving.STEP)
    for name in ("key_cache", "value_cache"):
        arguments[name] = torch_npu.npu_format_cast(arguments[name], 29)
    torch_npu._npu_paged_attention(**arguments)
    assert np.array_equal(arguments["out"].cpu(), npu.ops.paged_attention(**serving.STEP))
    with pytest.raises(RuntimeError, match="same device"):
        torch_npu._npu_paged_attention(**arguments | {"context_lens": arguments["context_lens"].cpu()})


@pytest.mark.chips("310P")
def test_each_of_the_310ps_masks_has_its_own_format():
    with pytest.raises(RuntimeError, match="mask must be in FRACTAL_NZ"):
        torch_npu._npu_flash_attention_v3(**on_device(serving.PROMPTS))
    tiled = torch_npu.npu_format_cast(torch.tensor(serving.SQUARE).npu(), 29)
    with pytest.raises(RuntimeError, match="mask must be in ND"):
        torch_npu._npu_paged_attention_splitfuse_v2(**on_device(serving.CHUNKS, mask=tiled))


def test_the_310ps_operators_are_refused_on_another_chip():
    with pytest.raises(NotImplementedError, match=r"not modelled for the 910B: .* only on the 310P"):
        torch_npu._npu_paged_attention_splitfuse_v2(**on_device(serving.CHUNKS))


def test_a_tiled_cache_is_read_where_it_lies(internal_formats):
    plain = paged_arguments()
    tiled = paged_arguments()
    tiled[1] = tiled[2] = torch_npu.npu_format_cast(tiled[1], 29)
    for arguments in (plain, tiled):
        torch_npu._npu_paged_attention(*arguments)
    assert torch.equal(tiled[-1], plain[-1])


def test_paged_attention_refuses_float32():
    with pytest.raises(RuntimeError, match="float16 or bfloat16, got float32"):
        torch_npu._npu_paged_attention(*paged_arguments(torch.float32))


@pytest.mark.parametrize("name", ["npu_fused_infer_attention_score", "npu_fused_infer_attention_score_v2"])
def test_inference_in_float32_is_a_refusal_like_any_other(name, reinstall):
    attend = getattr(torch_npu, name)
    inputs = qkv(1, 4, 8, dtype=torch.float32)
    with pytest.warns(UserWarning, match=r"would refuse this call.*float32"):
        out, _ = attend(*inputs)
    torch.testing.assert_close(out.cpu(), scaled_dot_product_attention(*(x.cpu() for x in inputs), scale=1))
    reinstall(refusals="error")
    with pytest.raises(RuntimeError, match=r"would refuse this call.*float32"):
        attend(*inputs)


def test_attention_update_gives_no_lse_unless_asked():
    assert torch_npu.npu_attention_update([randn(3, dtype=torch.float32)], [randn(3, 8)], 0)[1] is None


def test_scaled_masked_softmax_keeps_the_format(internal_formats):
    x = randn(1, 1, 32, 32)
    y = torch_npu.npu_scaled_masked_softmax(torch_npu.npu_format_cast(x, 29), x > 0)
    assert torch_npu.get_npu_format(y) == 29
    assert torch.equal(y.cpu(), torch_npu.npu_scaled_masked_softmax(x, x > 0).cpu())


def by_pytorch(query, key, value, causal):
    """For [..., S, N, D], with the last query at the last key."""
    query, key, value = (x.transpose(-3, -2) for x in (query, key, value))
    queries, keys = query.shape[-2], key.shape[-2]
    shown = torch.ones(queries, keys, dtype=bool).tril(keys - queries) if causal else None
    return scaled_dot_product_attention(query, key, value, shown, enable_gqa=True).transpose(-3, -2)


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_transformers_flash_attention_is_pytorchs(causal, is_ragged):
    flash = pytest.importorskip("transformers.integrations.npu_flash_attention")
    batch = () if is_ragged else (2,)
    shapes = [(*batch, 150, 4, 16), (*batch, 170, 2, 16), (*batch, 170, 2, 16)]
    inputs = [
        randn(*shape, dtype=torch.float32, seed=seed).requires_grad_() for seed, shape in enumerate(shapes)
    ]
    on_cpu = [x.detach().cpu().requires_grad_() for x in inputs]
    if is_ragged:
        lengths = [[1, 9, 140], [5, 9, 156], [5, 9, 156]]
        query_ends, key_ends, _ = (torch.tensor(np.cumsum([0, *each])).int().npu() for each in lengths)
        out = flash.npu_flash_attn_varlen_func(*inputs, query_ends, key_ends, causal=causal)
        sequences = zip(*map(torch.split, on_cpu, lengths), strict=True)
        expected = torch.cat([by_pytorch(*sequence, causal) for sequence in sequences])
    else:
        out = flash.npu_flash_attn_func(*inputs, causal=causal)
        expected = by_pytorch(*on_cpu, causal)
    for result in (out, expected):
        result.sin().sum().backward()
    torch.testing.assert_close(out.cpu(), expected)
    torch.testing.assert_close([x.grad.cpu() for x in inputs], [x.grad for x in on_cpu])
