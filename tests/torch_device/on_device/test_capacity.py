"""How much memory a device has, and what it says of it."""

import gc
import os

import pytest
import torch
from torch_npu import npu_format_cast

from jaxnpu._src.torch_device.sizes import parse_size

MIB = 2**20


@pytest.fixture
def room(reinstall, monkeypatch):
    """Leaves the device 4 MiB, and no help from the collector of cycles."""
    gc.collect()
    gc.disable()
    reinstall(memory=torch.npu.memory_allocated() + 4 * MIB)
    torch.npu.reset_peak_memory_stats()
    torch.npu.reset_accumulated_memory_stats()
    yield
    gc.enable()
    del os.environ["JAXNPU_MEMORY"]


def mebibytes(count):
    return torch.zeros(count * MIB, dtype=torch.int8, device="npu")


def test_the_statistics_follow_each_storage(room):
    before = torch.npu.memory_stats()
    t = mebibytes(1)
    for _ in range(20):
        t = t.neg()
    tiled = npu_format_cast(torch.zeros(2, 3, dtype=torch.half).npu(), 29)  # one tile of 16 x 16
    part = t.untyped_storage()[:8]  # another storage over the same memory
    assert part.clone().nbytes() == 8
    gained = {name: amount - before[name] for name, amount in torch.npu.memory_stats().items()}
    assert gained["allocated_bytes.all.current"] == MIB + 512
    assert gained["allocated_bytes.all.peak"] == 2 * MIB
    assert gained["allocated_bytes.all.freed"] == 20 * MIB + 12 + 8
    assert (gained["allocation.all.current"], gained["allocation.all.allocated"]) == (2, 24)
    assert torch.npu.mem_get_info()[0] == 3 * MIB - 512
    assert "storages: current" in torch.npu.memory_summary()
    assert tiled.shape == (2, 3)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda t: mebibytes(2),
        lambda t: mebibytes(2**25),
        lambda t: t.neg(),
        lambda t: t.float()[:1],
        lambda t: t[:, None] * t[None],
        lambda t: t.resize_(5 * MIB),
        lambda t: torch.neg(t, out=t.new_empty(0)),
        lambda t: torch.ones(2 * MIB).npu(),
        lambda t: torch.UntypedStorage(2**45, device="npu"),
    ],
)
def test_going_past_the_capacity_raises_and_loses_nothing(room, allocate):
    t = mebibytes(3).fill_(1)
    with pytest.raises(torch.OutOfMemoryError, match=r"^NPU out of memory\. npu:0 holds"):
        allocate(t)
    assert (t.shape, t.cpu().sum()) == ((3 * MIB,), 3 * MIB)
    assert torch.npu.memory_stats()["num_ooms"] == 1
    assert torch.npu.max_memory_allocated() <= torch.npu.get_device_properties().total_memory
    mebibytes(1)


def test_a_program_can_limit_itself(room):
    free, total = torch.npu.mem_get_info()
    torch.npu.set_per_process_memory_fraction(1 - free / 2 / total)
    try:
        mebibytes(1)
        with pytest.raises(torch.OutOfMemoryError, match="allowed itself"):
            mebibytes(3)
    finally:
        torch.npu.set_per_process_memory_fraction(1.0)


def test_by_default_the_host_is_not_filled():
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert 0 < torch.npu.get_device_properties().total_memory <= min(64 * 2**30, host / 2)


def test_sizes():
    sizes = ["8GiB", " 8 gib", "1.5MiB", "2GB", "4096", 4096]
    assert list(map(parse_size, sizes)) == [2**33, 2**33, 1_572_864, 2 * 10**9, 4096, 4096]
    for size in ("8G", "lots", "-1GiB", 0, "1,5GiB", True):
        with pytest.raises(ValueError, match="such as '8GiB'"):
            parse_size(size)
