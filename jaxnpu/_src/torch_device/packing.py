"""Packed sequences. An NPU only flattens the padded batch, so its data keeps all T x B rows."""

import torch
from torch import Tensor

from jaxnpu._src.torch_device.aliases import read
from jaxnpu._src.torch_device.devices import is_npu
from jaxnpu._src.torch_device.internals import CPU
from jaxnpu._src.torch_device.record import warn


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """From a batch [T, B, ...] that is sorted by length, to its data [T B, ...] and its batch sizes."""
    if x.dim() < 2 or not x.numel() or is_npu(lengths):
        raise RuntimeError(
            f"packing needs a batch [T, B, ...] that is not empty, and its lengths on the CPU; got shape "
            f"{tuple(x.shape)} and lengths on {lengths.device}"
        )
    if batch_first:
        x = x.transpose(0, 1)
    # PyTorch's own packing, of a batch without features, checks the lengths and counts them.
    featureless = torch.zeros(x.shape[:2], device=CPU)
    batch_sizes = torch.nn.utils.rnn.pack_padded_sequence(featureless, lengths).batch_sizes
    longest = len(batch_sizes)
    if longest > len(x):
        raise RuntimeError(f"a length is {longest}, but the batch has {len(x)} steps")
    if longest < len(x):
        x = x[:longest].clone()
    return x.contiguous().flatten(0, 1), batch_sizes


def checked_sizes(data: Tensor, batch_sizes: Tensor) -> list[int]:
    """How many sequences reach each step, checked against the rows of the data."""
    sizes = read(batch_sizes).tolist()
    if not sizes or len(data) != len(sizes) * sizes[0]:
        raise RuntimeError(
            f"a packed batch on an NPU has T*B rows, padding included, but this has {len(data)} for "
            f"batch_sizes {sizes}. Was it packed on the CPU? Pack the padded batch on the device"
        )
    return sizes


def lengths_of(sizes: list[int]) -> list[int]:
    """The length of each sequence, longest first."""
    return [sum(size > rank for size in sizes) for rank in range(sizes[0])]


def pad(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, padding_value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    """Undoes `pack`, and gives the padded batch and its lengths."""
    sizes = checked_sizes(data, batch_sizes)
    steps = len(sizes)
    if 0 < total_length < steps:
        raise RuntimeError(f"total_length is {total_length}, but the longest sequence has {steps} steps")
    if padding_value != 0:
        warn("an NPU's pad_packed_sequence ignores padding_value: the padding keeps what it held")
    if total_length > steps:
        warn("an NPU's pad_packed_sequence ignores total_length: the result ends with the longest sequence")
    x = data.reshape(steps, sizes[0], *data.shape[1:])
    if batch_first:
        x = x.transpose(0, 1)
    return x.contiguous(), torch.tensor(lengths_of(sizes), device=CPU)
