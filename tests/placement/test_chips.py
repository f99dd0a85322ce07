"""The names of the chips, and the rules that differ between them."""

import jax
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu.random import Philox
from tests.support import assert_same_bits, labels, nz_by_formula

NAMES = {
    "910A": "Ascend910PremiumA, Ascend910ProA, Ascend910A, Ascend910ProB",
    "310P": "Ascend310P1, Ascend310P3, Ascend310P5, Ascend310P7, Atlas 300I Duo",
    "310B": "Ascend310B1, Ascend310B4, Atlas 200I DK A2",
    "910B": "Ascend910B, Ascend910B1, Ascend910B2C, Ascend910B3, Ascend910B4-1, A2, Atlas 800T A2",
    "910_93": "Ascend910_9391, Ascend910_9382, Ascend910_9372, Ascend910_9362, 910C, A3, Atlas A3",
    "950": "Ascend950, Ascend950PR_9599, Ascend950DT_95A1, A5",
}
CARDS = {
    "NVIDIA A100-SXM4-80GB": "A100",
    "NVIDIA A100 80GB PCIe": "A100",
    "A100-PCIE-40GB": "A100",
    "NVIDIA H100 80GB HBM3": "H100-SXM",
    "NVIDIA H100 PCIe": "H100-PCIe",
    "NVIDIA H20": "H20",
    "Tesla V100-SXM2-32GB": "V100",
    "Tesla T4": "T4",
    "NVIDIA GeForce RTX 3090": "RTX-3090",
    "NVIDIA GeForce RTX 4090 D": "RTX-4090D",
    "Ascend910B3": "Ascend910B",
    "Ascend950PR_9599": "Ascend950",
}


@pytest.mark.parametrize("family", NAMES)
def test_names_give_their_family(family):
    assert {npu.Chip(name).name for name in NAMES[family].split(", ")} == {family}


def test_the_names_that_pytorch_prints():
    assert {name: Philox(0, device=name).device for name in CARDS} == CARDS
    for other in ("NVIDIA H100 NVL", "NVIDIA GeForce RTX 3090 Ti", "NVIDIA A100 MIG 1g.5gb"):
        with pytest.raises(ValueError, match="unknown device"):
            Philox(0, device=other)


@pytest.mark.parametrize(
    ("dtype", "strides"), [("float16", (32, 1)), ("int8", (32, 1)), ("int16", (1, 32)), ("bool", (1, 32))]
)
def test_the_910b_casts_other_types_by_the_legacy_path(dtype, strides):
    assert npu.format_cast(npu.zeros((32, 32), dtype).T, "NZ").strides == strides


@pytest.mark.parametrize(
    ("shape", "dtype", "c0", "outcome"),
    [
        ((32, 32), "bool", None, "takes only"),
        ((32, 32), "int32", 8, "c0=8 is not offered"),
        ((2, 2, 32, 32), "float16", None, "2, 3 or 6 axes"),
        ((1, 1, 1, 2, 32, 32), "float16", None, 29),
        ((32, 64), "float4_e2m1fn", 32, 51),
        ((32, 64), "float4_e2m1fn", None, 29),
        ((32, 64), "float32", 8, 29),
    ],
)
def test_the_950s_cast(shape, dtype, c0, outcome):
    def cast():
        return jax.eval_shape(lambda: npu.format_cast(npu.zeros(shape, dtype), "NZ", c0=c0, chip="950"))

    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            cast()
    else:
        assert cast().format == outcome


def test_resize_casts_as_the_chip_does():
    t = npu.tensor(labels((2, 3, 4, 5)), "NZ")
    assert [npu.resize(t, t.shape, chip=chip).format.name for chip in ("910B", "910A")] == ["ND", "NCHW"]


@pytest.mark.parametrize(("matrix", "format"), [((16, 32), "FRACTAL_NZ"), ((15, 32), "ND"), ((16, 31), "ND")])
def test_the_clone_of_a_later_matrix_stays_tiled_only_if_neither_axis_is_padded(matrix, format):
    """The rule is that of torch_npu/csrc/framework/contiguous/ReshapeOpt.cpp."""
    clone = jax.eval_shape(lambda: npu.clone(npu.zeros((2, *matrix), format="NZ")[1]))
    assert clone.format.name == format


def test_an_nhwc_storage_grows_only_to_four_axes_from_its_start():
    t = npu.zeros((2, 1, 1, 3), format="NHWC")
    grown = npu.resize(t, (3, 1, 1, 3))
    assert (grown.format.name, grown.storage_sizes) == ("NHWC", (3, 1, 1, 3))
    for view, shape in ((t, (9,)), (t[1:], (3, 1, 1, 3))):
        with pytest.raises(ValueError, match="only to 4 axes at offset 0"):
            npu.resize(view, shape)


def test_concatenate_skips_only_an_empty_vector():
    rest = npu.zeros((2, 3))
    assert npu.concatenate([npu.zeros((0, 3), format="NZ"), rest]).format.name == "FRACTAL_NZ"
    assert npu.concatenate([npu.zeros((0,), format="5HD"), rest]).format.name == "ND"


def test_masked_select_resizes_what_it_allocated_in_the_inputs_format():
    t = npu.tensor(labels((1, 3, 2, 2)), "5HD")
    picked = [npu.masked_select(t, t > 10, chip=chip) for chip in ("910B", "910A")]
    assert [(p.format.name, p.tolist()) for p in picked] == [("NCHW", [11, 12]), ("ND", [11, 12])]


def test_an_operator_on_over_eight_axes_warns_at_the_callers_line():
    t = npu.zeros((2,) * 10).T
    for operator in (npu.contiguous, lambda t: t.reshape(-1), lambda t: t + 1, lambda t: npu.stack([t])):
        with pytest.warns(UserWarning, match="at most 8 axes") as caught:
            operator(t)
        assert caught[0].filename == __file__


def test_a_format_prints_as_its_name():
    format = npu.Format(29)
    assert (str(format), f"{format}", f"{format:d}") == ("FRACTAL_NZ", "FRACTAL_NZ", "29")


def test_a_tiled_weight_is_packed_into_tiles():
    values = (np.arange(20 * 72).reshape(20, 72) % 15 - 7).astype(np.int32)
    assert_same_bits(npu.pack_int4(npu.tensor(values, "NZ")).data, nz_by_formula(npu.pack_int4(values), 8))


@pytest.mark.parametrize(
    ("name", "jit_compile", "strides"),
    [
        ("310P", None, (2, 1)),
        ("310P", False, (1, 3)),
        ("910B", None, (1, 3)),
        ("910B", True, (2, 1)),
        ("950", True, (1, 3)),
    ],
)
def test_jit_compile_chooses_the_legacy_clone_which_drops_strides(name, jit_compile, strides):
    assert npu.clone(npu.zeros((2, 3)).T, chip=npu.Chip(name, jit_compile=jit_compile)).strides == strides
