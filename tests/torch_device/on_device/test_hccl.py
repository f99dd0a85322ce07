"""What HCCL refuses, which shows in a job of one rank. The tests of several ranks are in `../hccl`."""

import pytest
import torch
import torch.distributed as dist
import torch_npu
from torch.distributed import ReduceOp
from torch_npu._C._distributed_c10d import ProcessGroupHCCL


@pytest.fixture(scope="module", autouse=True)
def job():
    dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype).npu()


def tiled():
    return torch_npu.npu_format_cast(ones(18, 20), 29)


def test_patch_is_hccl_available():
    assert dist.is_hccl_available()
    assert torch_npu.distributed.is_hccl_available()
    assert dist.get_backend() == dist.Backend.HCCL == "hccl"


def test_options():
    options = ProcessGroupHCCL.Options()
    options.hccl_config = {"hccl_buffer_size": 200, "group_name": "tp"}
    backend = dist.new_group(pg_options=options)._get_backend(torch.device("npu"))
    assert isinstance(backend, ProcessGroupHCCL)
    assert backend.options.hccl_config["group_name"] == "tp"
    options.hccl_config = {"hccl_buffer_size": "200"}
    with pytest.raises(RuntimeError, match=r"hccl_buffer_size .* type int"):
        dist.new_group(pg_options=options)


REFUSED = {
    "cpu": (lambda: dist.all_reduce(torch.ones(2)), "cpu"),
    "cpu in a list": (lambda: dist.all_gather([torch.ones(2).half()], ones(2)), "cpu"),
    "transposed": (lambda: dist.all_reduce(ones(2, 3).t()), "must be contiguous"),
    "strided send": (lambda: dist.isend(ones(4)[::2], 0), "must be contiguous"),
    "gaps in a list": (lambda: dist.all_gather([ones(4)[::2]], ones(2)), "must be dense"),
    "uint16": (lambda: dist.all_reduce(ones(2).view(torch.uint16)), "data type torch.uint16"),
    "float8": (lambda: dist.reduce(ones(2).view(torch.float8_e5m2), 0), "data type torch.float8_e5m2"),
    "complex": (lambda: dist.group.WORLD.broadcast([ones(2, dtype=torch.complex64)]), "data type"),
    "scattered bool": (lambda: dist.reduce_scatter_tensor(*ones(2, 2, dtype=torch.bool)), "data type"),
    "two types": (lambda: dist.all_gather_into_tensor(ones(2), ones(2, dtype=torch.int16)), "same type"),
    "BAND": (lambda: dist.all_reduce(ones(2, dtype=torch.int32), ReduceOp.BAND), "BAND"),
    "BOR": (lambda: dist.reduce(ones(2, dtype=torch.int32), 0, ReduceOp.BOR), "BOR"),
    "BXOR": (lambda: dist.reduce_scatter_tensor(*ones(2, 2, dtype=torch.int32), ReduceOp.BXOR), "BXOR"),
    "PREMUL_SUM": (lambda: dist.all_reduce(ones(2), dist._make_nccl_premul_sum(2.0)), "not modelled"),
    "two tensors": (lambda: dist.group.WORLD.allreduce([ones(2), ones(2)]), "one tensor"),
    "long list": (lambda: dist.all_gather([ones(2), ones(2)], ones(2)), "each of 1 ranks"),
    "long output": (lambda: dist.all_gather_into_tensor(ones(3), ones(2)), "world_size times"),
    "short input": (lambda: dist.reduce_scatter(ones(3), [ones(2)]), "past their end"),
    "splits": (lambda: dist.all_to_all_single(ones(3), ones(3), [2], [3]), "add up to dim 0"),
    "scalar": (lambda: dist.all_to_all_single(ones(), ones()), "scalar"),
    "root": (lambda: dist.broadcast(ones(2), group_src=1), "invalid rank 1"),
    "scattered shape": (lambda: dist.scatter(ones(2), [ones(1, 2)]), "output's size"),
    "any source": (lambda: dist.recv(ones(2)), "name the source"),
    "only itself": (lambda: dist.irecv(ones(2), 0).wait(), "waits for itself"),
    "coalesced lists": (lambda: dist.group.WORLD.allgather_coalesced([[ones(2)]], [ones(2)]), "coalesced"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused(case):
    call, words = REFUSED[case]
    with pytest.raises((RuntimeError, ValueError), match=words):
        call()


def test_refused_in_an_internal_format(internal_formats):
    with pytest.raises(RuntimeError, match="storage_offset"):
        dist.broadcast(tiled()[1:], 0)
    with pytest.raises(NotImplementedError, match="cast it to ND"):
        dist.all_gather_into_tensor(tiled(), ones(18, 20))
    with pytest.raises(NotImplementedError, match="cast it to ND"):
        dist.reduce_scatter_tensor(ones(18, 20), tiled())


@pytest.mark.parametrize("dtype", [torch.float64, torch.uint64])
@pytest.mark.chips("910B", "950")
def test_only_the_950_reduces_the_widest_types(dtype):
    bits = torch.tensor([-(2**62) - 3, 5])
    t = bits.npu().view(dtype)
    if "950" in torch.npu.get_device_name():
        dist.all_reduce(t, ReduceOp.AVG)
        assert torch.equal(t.view(torch.int64).cpu(), bits)
    else:
        with pytest.raises(RuntimeError, match="data type"):
            dist.all_reduce(t)


def test_reduce_scatter_drops_what_is_too_much():
    share = ones(2)
    with pytest.warns(match="drops the rest"):
        dist.reduce_scatter(share, [torch.arange(3).half().npu()])
    assert share.tolist() == [0, 1]
