"""What the operators of a mixture of experts do only on the device."""

import torch
import torch_npu


def test_backward_keeps_the_largest_int64_at_the_end():
    tokens = torch.ones(3, 1, device="npu", requires_grad=True)
    rows, _ = torch_npu.npu_moe_token_permute(tokens, torch.tensor([2**63 - 1, 1, 0]).npu(), 2)
    rows.sum().backward()
    assert tokens.grad.tolist() == [[0], [1], [1]]
