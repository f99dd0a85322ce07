"""The formats of the quantisers' results, and what only some chips take."""

import ctypes

import pytest
import torch
import torch_npu

import jaxnpu as npu
from tests.support import nz_by_formula

NZ = 29
WEIGHT = torch.arange(2 * 17 * 72, dtype=torch.int32).view(2, 17, 72) * 7 % 15 - 8


def stored_bytes(t):
    return ctypes.string_at(t.untyped_storage().data_ptr(), t.untyped_storage().nbytes())


@pytest.mark.chips("910B")
def test_a_tiled_weight_is_packed_into_tiles_of_eight_words():
    words = torch_npu.npu_convert_weight_to_int4pack(torch_npu.npu_format_cast(WEIGHT[0].npu(), NZ))
    assert (torch_npu.get_npu_format(words), words.shape) == (NZ, (17, 9))
    assert stored_bytes(words) == nz_by_formula(npu.pack_int4(WEIGHT[0].numpy()), 8).tobytes()


@pytest.mark.chips("950")
@pytest.mark.parametrize(
    ("customize_dtype", "c0", "format"),
    [
        (torch.float32, 8, "FRACTAL_NZ"),
        (torch.float16, 16, "FRACTAL_NZ_C0_2"),
        (torch.int8, 32, "FRACTAL_NZ_C0_4"),
    ],
)
def test_the_950_packs_each_row_of_a_tile_where_it_lies(customize_dtype, c0, format):
    weight = (WEIGHT % 5).float()
    tiled = torch_npu.npu_format_cast(weight.npu(), NZ, customize_dtype)
    words = torch_npu.npu_convert_weight_to_int4pack(tiled)
    assert (torch_npu.get_npu_format(words), words.shape) == (npu.Format[format], (2, 17, 9))
    tiles = torch.from_numpy(nz_by_formula(weight.numpy(), c0))
    assert stored_bytes(words) == npu.pack_int4(tiles).numpy().tobytes()


@pytest.mark.chips("910B")
def test_before_the_950_only_the_first_matrix_is_packed():
    with pytest.warns(UserWarning, match="only the first of these 2"):
        words = torch_npu.npu_convert_weight_to_int4pack(WEIGHT.npu())
    assert torch.equal(words.cpu(), npu.pack_int4(WEIGHT[0]))


VALUES = torch.linspace(-10, 10, 2 * 32 * 128).view(2, 32, 128)


def quantize_tiled(x=VALUES, scale=1.0, dtype=torch.quint4x2, div_mode=False):
    tiled = torch_npu.npu_format_cast(x.npu(), NZ)
    return torch_npu.npu_quantize(tiled, torch.tensor([scale]).npu(), None, dtype, -1, div_mode)


@pytest.mark.chips("910B")
def test_a_tiled_input_is_quantised_into_tiles_of_eight_words():
    words = quantize_tiled()
    assert (torch_npu.get_npu_format(words), words.shape) == (NZ, (2, 32, 16))
    codes = VALUES.round().clamp(-8, 7).int().numpy()
    assert stored_bytes(words) == npu.pack_int4(nz_by_formula(codes, 64)).tobytes()


@pytest.mark.chips("910B")
def test_tiles_that_the_kernel_would_misread_are_left_out():
    with pytest.raises(NotImplementedError, match="N one of 64"):
        quantize_tiled(VALUES[..., :72].contiguous())


def pack(weight):
    return torch_npu.npu_convert_weight_to_int4pack(weight)


@pytest.mark.chips("910B")
@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: pack(WEIGHT[0].npu()[:, :8]), "must be contiguous"),
        (lambda: pack(WEIGHT[0].float().npu()), "only the 950 packs float32"),
        (lambda: pack(torch_npu.npu_format_cast(WEIGHT.npu(), NZ)), "several matrices in FRACTAL_NZ"),
        (lambda: torch_npu.npu_trans_quant_param(torch.ones(2, 4).npu()), r"\[1, N\] on the 910B"),
        (lambda: quantize_tiled(scale=2.0), "scales must be all 1"),
        (lambda: quantize_tiled(dtype=torch.qint8), "dtype quint4x2"),
        (lambda: quantize_tiled(VALUES[0]), r"must be \[E, K, N\]"),
        (lambda: quantize_tiled(dtype=torch.qint8, div_mode=True), "plain format"),
        (lambda: quantize_tiled(dtype=torch.float8_e5m2), "integer type on the 910B"),
        (lambda: torch_npu.npu_anti_quant(WEIGHT.npu(), torch.ones(17).npu()), r"\[576\] or \[1\]"),
        (lambda: torch_npu.npu_dynamic_quant(VALUES.half().npu(), quant_mode="pertensor"), "is the 950"),
        (lambda: torch_npu.npu_dynamic_mx_quant(VALUES.half().npu()), "only the 950 has"),
    ],
)
def test_what_the_910b_refuses(program, message):
    with pytest.raises(RuntimeError, match=message):
        program()
