"""The names that an inference server asks of torch_npu as it starts."""

import importlib

import pytest
import torch
import torch_npu

from jaxnpu._src.placement.chips import soc_version


@pytest.mark.chips("910B", "310P", "950")
def test_get_soc_version_is_the_chips(request):
    expected = {"910B": 220, "310P": 202, "950": 260}[request.config.getoption("npu_chip")]
    assert torch_npu.npu.get_soc_version() == expected


@pytest.mark.chips("310P")
def test_top_k_top_p_runs_on_the_310p_with_a_warning():
    with pytest.warns(UserWarning, match="no kernel of npu_top_k_top_p for the 310P"):
        kept = torch_npu.npu_top_k_top_p(torch.tensor([[1.0, 2.0]]).npu(), k=torch.tensor([1]).int().npu())
    assert kept.tolist() == [[-torch.inf, 2]]


def test_each_chip_of_a_family_has_its_own_number():
    names = ["Ascend910A", "Ascend310P7", "Ascend910B3", "Ascend910B4-1", "Ascend310B1", "Ascend910_9362"]
    assert [soc_version(name) for name in names] == [102, 205, 223, 225, 240, 255]


def test_patch_cann_version():
    assert torch.version.cann == torch_npu.utils.get_cann_version()


@pytest.mark.parametrize(
    "base",
    [
        torch.npu.NPUGraph,
        torch.npu.ExternalEvent,
        torch.npu.MemPool,
        torch.npu.NPUPluggableAllocator,
        torch_npu._C._NPUTaskGroupHandle,
    ],
)
def test_a_class_can_be_subclassed_and_named_in_an_annotation_but_not_used(base):
    class Derived(base):
        other: base | None

        def __init__(self):
            """It does not call its base's."""

    for each in (base, Derived):
        with pytest.raises(NotImplementedError, match=f"{each.__name__} cannot be made"):
            each()


def test_the_modules_that_load_libraries_upstream_can_be_imported():
    from torch_npu.op_plugin.atb._atb_ops import _register_atb_extensions

    _register_atb_extensions()
    assert torch_npu._npu_reshape_and_cache is torch.ops.atb._npu_reshape_and_cache
    with pytest.raises(AttributeError, match="not modelled"):
        _ = importlib.import_module("torch_npu._inductor").config
