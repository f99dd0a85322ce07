"""What the products take from the device: strides, the chip, and the overload for lists."""

import pytest
import torch
import torch_npu

import jaxnpu as npu

X = torch.arange(48.0).view(6, 8).half()
WEIGHTS = list((torch.arange(64.0).view(2, 8, 4) % 5).half())
PRODUCTS = [X[:2] @ WEIGHTS[0], X[2:] @ WEIGHTS[1]]


def on_device(tensors):
    return [t.npu() for t in tensors]


def grouped(**options):
    return [y.cpu() for y in torch_npu.npu_grouped_matmul([X.npu()], on_device(WEIGHTS), **options)]


def test_a_group_list_that_is_a_list_needs_no_group_type_and_may_give_several_results():
    torch.testing.assert_close(grouped(group_list=[2, 6], split_item=3), [torch.cat(PRODUCTS)])
    torch.testing.assert_close(grouped(group_list=[2, 6]), PRODUCTS)
    with pytest.raises(RuntimeError, match="group_type must be"):
        grouped(group_list=torch.tensor([2, 6]).npu(), split_item=3)
    with pytest.raises(RuntimeError, match="must end at M = 6"):
        grouped(group_list=[2, 5], split_item=3)


def test_a_list_holds_cumulative_ends_whatever_group_list_type_says():
    with pytest.warns(UserWarning, match="ignores group_list_type"):
        results = grouped(group_list=[2, 6], group_list_type=1)
    torch.testing.assert_close(results, PRODUCTS)


def test_a_group_list_must_be_int64_and_x_transposed_to_be_cut_by_terms():
    ends = torch.tensor([2, 8]).npu()
    with pytest.raises(RuntimeError, match="must be int64"):
        grouped(group_list=ends.int(), split_item=3, group_type=0)
    with pytest.raises(RuntimeError, match="must be the transpose"):
        torch_npu.npu_grouped_matmul(
            [X.npu()], [WEIGHTS[0].npu()], group_list=ends, split_item=3, group_type=2
        )


def test_a_weight_that_is_packed_along_k_must_be_a_transpose():
    codes = torch.arange(256).view(16, 16) % 15 - 7
    x = torch.eye(16).half().npu()
    scale = torch.ones(1).half().npu()
    packed = npu.pack_int4(codes.T).contiguous().npu().T
    assert torch.equal(torch_npu.npu_weight_quant_batchmatmul(x, packed, scale).cpu(), codes.half())
    with pytest.raises(RuntimeError, match="x has K = 16, but weight has K = 2"):
        torch_npu.npu_weight_quant_batchmatmul(x, packed.contiguous(), scale)


def test_a_tiled_weight_and_its_transpose(internal_formats):
    codes = (torch.arange(1024).view(32, 32) % 251 - 125).to(torch.int8)
    tiled = torch_npu.npu_format_cast(codes.npu(), 29)
    y = torch_npu.npu_quant_matmul(codes.npu(), tiled.T, torch.ones(1).npu(), output_dtype=torch.int32)
    assert torch.equal(y.cpu(), codes.int() @ codes.int().T)


def mx_product(pairs, **types):
    """`pairs @ pairs.T`, with scales of 1."""
    scales = torch.full((2, 1, 2), 127, dtype=torch.uint8).npu()
    return torch_npu.npu_quant_matmul(
        pairs,
        pairs.T,
        scales.transpose(0, 1),
        pertoken_scale=scales,
        scale_dtype=torch_npu.float8_e8m0fnu,
        pertoken_scale_dtype=torch_npu.float8_e8m0fnu,
        output_dtype=torch.float32,
        **types,
    )


ONES_AND_TWOS = torch.full((2, 32), 0x42, dtype=torch.uint8)


@pytest.mark.chips("950")
@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this PyTorch has no float4")
def test_pytorchs_float4_needs_no_declared_type():
    assert mx_product(ONES_AND_TWOS.npu().view(torch.float4_e2m1fn_x2)).tolist() == [[160, 160], [160, 160]]


def test_only_the_950_multiplies_float4():
    float4 = torch_npu.float4_e2m1fn_x2
    with pytest.raises(RuntimeError, match="only the 950"):
        mx_product(ONES_AND_TWOS.npu(), x1_dtype=float4, x2_dtype=float4)
