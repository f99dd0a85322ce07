"""The look-up, against verdicts that were read in upstream's source (model-labelled)."""

import pytest

from jaxnpu._src.support.lookup import ask, data_arguments, is_registered


def verdict(overload, dtype, chip, *, tiled=False, rank=None, jit_compile=False):
    return ask(overload, dtype, chip, tiled=tiled, rank=rank, jit_compile=jit_compile).verdict


@pytest.mark.parametrize(
    ("overload", "chip", "expected"),
    [
        ("add.Tensor", "950", "refused"),
        ("add.Tensor", "910B", "unknown"),
        ("nansum", "910B", "refused"),
        ("nansum", "910A", "refused"),
        ("_foreach_add.List", "910B", "refused"),
        ("gelu", "950", "refused"),
        ("lgamma", "950", "cpu"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", None])
def test_a_tiled_argument_is_judged_by_the_route(overload, chip, expected, dtype):
    assert verdict(overload, dtype, chip, tiled=True) == expected


@pytest.mark.parametrize("overload", ["npu_transpose", "npu_slice", "npu_stride_copy", "lstm_cell"])
def test_the_950_refuses_what_has_only_a_legacy_kernel(overload):
    assert verdict(overload, "float32", "950") == "refused"
    assert verdict(overload, "float32", "910B") == "unknown"


def test_jit_compile_forbids_complex_tensors_and_hides_the_types():
    assert verdict("empty.memory_format", "complex64", "310P", jit_compile=True) == "refused"
    assert verdict("empty.memory_format", "complex64", "310P") == "passes"
    assert verdict("mm", "int64", "910B", jit_compile=True) == "unknown"
    assert verdict("mm", "int64", "950", jit_compile=True) == "refused"  # it cannot be switched on there


@pytest.mark.parametrize(
    ("overload", "dtype", "chip"),
    [("made_up", "int64", "910B"), ("mm", None, "910B"), ("mm", "int4", "910B"), ("mm", "int64", "310B")],
)
def test_what_the_table_lacks_is_unknown(overload, dtype, chip):
    assert verdict(overload, dtype, chip) == "unknown"


def test_registered_overloads_are_those_with_a_kernel():
    assert all(map(is_registered, ["matmul", "lstm_cell", "gelu.out", "clone", "npu_rms_norm"]))
    assert not any(map(is_registered, ["linear", "gelu", "lgamma.out", "made_up"]))


def test_indices_and_masks_are_no_data():
    assert data_arguments("where.self") == ("self", "other")
    assert data_arguments("embedding") == ("weight",)
    assert data_arguments("gelu") == ("self",)
    assert data_arguments("made_up") == ()
