"""What the operators of a mixture of experts do only on the device."""

import pytest
import torch
import torch_npu

from jaxnpu._src.base.caller import NpuWarning


def test_backward_keeps_the_largest_int64_at_the_end():
    tokens = torch.ones(3, 1, device="npu", requires_grad=True)
    rows, _ = torch_npu.npu_moe_token_permute(tokens, torch.tensor([2**63 - 1, 1, 0]).npu(), 2)
    rows.sum().backward()
    assert tokens.grad.tolist() == [[0], [1], [1]]


def route(dtype=torch.float16, **options):
    tokens = torch.tensor([[10], [20]], dtype=dtype).npu()
    experts = torch.tensor([[2, 0], [2, 1]], dtype=torch.int32).npu()
    return torch_npu.npu_moe_init_routing_v2(tokens, experts, expert_num=3, **options)


def test_counts_are_int64_as_a_group_list_must_be():
    _, _, counts, _ = route(expert_tokens_num_flag=True, expert_tokens_num_type=1)
    assert (counts.tolist(), counts.dtype) == ([1, 1, 2], torch.int64)


@pytest.mark.chips("310P")
def test_the_310p_writes_cumulative_counts_in_int32_without_being_asked():
    rows, places, counts, last = route(active_expert_range=[0, 3])
    assert (rows.tolist(), places.tolist()) == ([[10], [20], [10], [20]], [2, 0, 3, 1])
    assert (counts.tolist(), counts.dtype) == ([1, 2, 4], torch.int32)
    assert (last.shape, last.dtype) == ((3,), torch.int32)
    with pytest.warns(NpuWarning, match="ignores expert_tokens_num_type=1"):
        assert route(expert_tokens_num_type=1)[2].tolist() == [1, 2, 4]


@pytest.mark.chips("310P")
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quant_mode": 1}, RuntimeError, "must be -1 on the 310P"),
        ({"dtype": torch.int8}, RuntimeError, "float16 or float32 on the 310P"),
        ({"active_expert_range": [1, 3]}, NotImplementedError, r"only as \[0, 3\]"),
    ],
)
def test_what_the_310p_does_not_route(options, error, message):
    with pytest.raises(error, match=message):
        route(**options)
