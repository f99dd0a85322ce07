"""Each collective, against what one process computes on the CPU from the tensors of all the ranks."""

from datetime import timedelta

import pytest

torch = pytest.importorskip("torch")
dist = torch.distributed
NZ = 29
FORMULAS = {
    "SUM": lambda stacked: stacked.sum(0),
    "AVG": lambda stacked: stacked.mean(0),
    "PRODUCT": lambda stacked: stacked.prod(0),
    "MIN": lambda stacked: stacked.amin(0),
    "MAX": lambda stacked: stacked.amax(0),
}


def of_each(*shape, dtype=torch.float32):
    """A CPU tensor for each rank, stacked. Its small integers are exact in every type."""
    seeded = torch.Generator().manual_seed(1)
    return torch.randint(-5, 6, (dist.get_world_size(), *shape), generator=seeded).to(dtype)


def room(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="npu")


def same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)


def tiled(t):
    import torch_npu

    return torch_npu.npu_format_cast(t.npu(), NZ)


@pytest.mark.parametrize("op", FORMULAS)
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"])
def test_reductions(rank_of_three, op, dtype):
    dtype = getattr(torch, dtype)
    values = of_each(3, 7, dtype=dtype)
    want = FORMULAS[op](values.double()).to(dtype)  # which cuts an integer's mean towards zero
    op = getattr(dist.ReduceOp, op)
    mine = values[rank_of_three].npu()
    share = room(7, dtype=dtype)

    dist.reduce_scatter_tensor(share, mine, op)
    same(share, want[rank_of_three])
    dist.reduce_scatter(share.zero_(), list(mine), op)
    same(share, want[rank_of_three])
    same(mine, values[rank_of_three])
    dist.all_reduce(mine, op)
    same(mine, want)


def test_every_rank_gets_the_same_bits_from_a_sum_in_the_tensors_type(rank_of_three):
    t = torch.tensor([2048.0, 1.0, 1.0])[rank_of_three].half().npu()
    dist.all_reduce(t)
    assert t.item() == 2048  # and 2050 in any wider type


def test_bool_and_uint8_are_reduced_in_int32(rank):
    flags = torch.tensor([True, rank == 0, False]).npu()
    dist.all_reduce(flags)
    assert flags.tolist() == [True, True, False]
    for op, want in [(dist.ReduceOp.AVG, 225), (dist.ReduceOp.SUM, 450 % 256)]:
        t = torch.tensor(200 + 50 * rank, dtype=torch.uint8).npu()
        dist.all_reduce(t, op)
        assert t.item() == want


def test_reduce_changes_only_the_root_unless_it_averages(rank):
    values = of_each(5)
    t = values[rank].npu()
    dist.reduce(t, 1)
    same(t, values.sum(0) if rank == 1 else values[0])

    t = values[rank].npu()
    if rank == 1:
        dist.reduce(t, 1, dist.ReduceOp.AVG)
    else:
        with pytest.warns(match="also divides"):
            dist.reduce(t, 1, dist.ReduceOp.AVG)
    same(t, values.mean(0) if rank == 1 else values[0] / 2)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2", "float64"]
)
def test_types_that_are_moved_keep_their_bytes(rank, dtype):
    dtype = getattr(torch, dtype)
    bits = torch.randint(2 if dtype == torch.bool else 256, (2, 64), dtype=torch.uint8)
    mine = bits[rank].npu()
    gathered = room(2, 64, dtype=torch.uint8)
    dist.all_gather_into_tensor(gathered.view(dtype), mine.view(dtype))
    same(gathered, bits)
    dist.broadcast(mine.view(dtype), 1)
    same(mine, bits[1])


def test_a_view_is_reduced_without_its_neighbours(rank):
    values = of_each(4, 3)
    t = values[rank].npu()
    dist.all_reduce(t[1:3])
    same(t, torch.cat([values[rank, :1], values.sum(0)[1:3], values[rank, 3:]]))


def test_channels_last_is_taken_in_the_order_of_its_memory(rank):
    values = of_each(1, 2, 2, 3)
    t = values[rank].npu().permute(0, 3, 1, 2)
    gathered = room(2, 12)
    dist.all_gather_into_tensor(gathered, t)
    same(gathered, values.view(2, 12))
    parts = [room(1, 3, 2, 2), room(1, 3, 2, 2)]
    dist.all_gather(parts, t)  # which reshapes it first
    same(parts, list(values.permute(0, 1, 4, 2, 3)))


def test_gathers_and_scatters(rank_of_three):
    rank = rank_of_three
    values = of_each(2, 3)
    transposed = [room(3, 2).t() for _ in range(3)]
    dist.all_gather(transposed, values[rank].npu())
    same(transposed, list(values))

    growing = [room(rows, 3) for rows in range(3)]
    dist.gather(values[rank, :rank].npu(), growing if rank == 1 else None, 1)
    if rank == 1:
        same(growing, [values[rows, :rows] for rows in range(3)])

    share = room(2, 3)
    dist.scatter(share, transposed[::-1] if rank == 2 else None, 2)
    same(share, values[2 - rank])


def test_all_to_all(rank_of_three):
    rank = rank_of_three
    values = of_each(3, 2)
    got = room(3, 2)
    dist.all_to_all_single(got, values[rank].npu())
    same(got, values[:, rank])

    # Each rank sends rank r as many rows as r.
    want = [each.split([0, 1, 2])[rank] for each in values]
    got = room(3 * rank, 2)
    dist.all_to_all_single(got, values[rank].npu(), [rank] * 3, [0, 1, 2])
    same(got, torch.cat(want))
    parts = [room(rank, 2) for _ in range(3)]
    dist.all_to_all(parts, list(values[rank].npu().split([0, 1, 2])))
    same(parts, want)


def test_uneven_collectives(rank):
    import torch_npu

    values = of_each(5, 2)
    want = values.amax(0)
    sizes = [1, 4]
    share = room(sizes[rank], 2)
    torch_npu.distributed.reduce_scatter_tensor_uneven(share, values[rank].npu(), sizes, dist.ReduceOp.MAX)
    same(share, want.split(sizes)[rank])
    dist.reduce_scatter(share.zero_(), list(values[rank].npu().split(sizes)), dist.ReduceOp.MAX)
    same(share, want.split(sizes)[rank])
    whole = room(5, 2)
    torch_npu.distributed.all_gather_into_tensor_uneven(whole, share, sizes, async_op=True).wait()
    same(whole, want)


def test_tiled_tensors(rank):
    import torch_npu

    values = of_each(18, 20, dtype=torch.float16)
    gathered = room(2, 18, 20, dtype=torch.float16)
    dist.all_gather_into_tensor(gathered, tiled(values[rank]))
    same(gathered, values)
    t = tiled(values[rank])
    dist.all_to_all_single(t, tiled(values[rank]))
    same(t, torch.cat([each.chunk(2)[rank] for each in values]))

    t = tiled(values[rank])
    with pytest.warns(match="changes the whole"):
        dist.all_reduce(t[:1])
    same(t, values.sum(0))
    assert torch_npu.get_npu_format(t) == NZ


def test_sends_meet_receives_in_their_order_whatever_their_tags(rank):
    if rank == 0:
        t = torch.zeros(3).npu()
        works = [dist.isend(t.add_(1), 1, tag=tag) for tag in (7, 8)]
    else:
        first, second = room(3), room(3)
        works = [dist.irecv(first, 0, tag=8), dist.irecv(second, 0, tag=7)]
    with pytest.warns(match="ignores tags"):
        for work in reversed(works):
            work.wait()
    if rank == 1:
        same([first, second], [torch.full((3,), 1.0), torch.full((3,), 2.0)])


@pytest.mark.parametrize("step", [1, 0])
def test_a_ring_in_which_every_rank_sends_first(rank_of_three, step):
    rank = rank_of_three
    values = of_each(18, 20, dtype=torch.float16)
    got = tiled(values[rank])
    calls = [
        dist.P2POp(dist.isend, tiled(values[rank] + 1), (rank + step) % 3),
        dist.P2POp(dist.irecv, got, (rank - step) % 3),
    ]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
        work.wait()
    same(got, values[rank - step] + 1)


def test_a_receive_can_be_polled_and_can_span_a_collective(rank):
    t = torch.full((2,), float(rank)).npu()
    if rank == 0:
        work = dist.irecv(t, 1)
        assert not work.is_completed()
    dist.barrier(device_ids=[torch.npu.current_device()])
    if rank == 1:
        dist.send(t, 0)
    else:
        while not work.is_completed():
            pass
    assert t.tolist() == [1, 1]


def test_objects(rank):
    objects = [None, None]
    dist.all_gather_object(objects, "x" * 50 * rank)
    assert objects == ["", "x" * 50]
    dist.gather_object({rank}, objects if rank == 0 else None)
    dist.broadcast_object_list(objects)
    assert objects == [{0}, {1}]
    mine = [None]
    dist.scatter_object_list(mine, ["a", "bb"], 1)
    assert mine == [["a", "bb"][rank]]
    if rank == 0:
        dist.send_object_list(["hello"], 1)
    else:
        dist.recv_object_list(mine, 0)
        assert mine == ["hello"]


@pytest.mark.slow
def test_functional_collectives(rank):
    from torch.distributed import _functional_collectives as functional

    values = of_each(4, 2)
    mine = values[rank].npu()
    world = dist.group.WORLD
    share = values.sum(0).chunk(2)[rank]
    same(functional.all_reduce(mine, "avg", world).cpu(), values.mean(0))
    same(functional.all_gather_tensor(mine, 1, world).cpu(), torch.cat(list(values), 1))
    same(functional.reduce_scatter_tensor(mine, "sum", 0, world).cpu(), share)
    same(functional.all_reduce_coalesced([mine, -mine], "sum", world)[1].cpu(), -values.sum(0))
    same(functional.all_gather_into_tensor_coalesced([mine, -mine], world)[1].cpu(), -values.view(8, 2))
    same(functional.reduce_scatter_tensor_coalesced([mine, -mine], "sum", [0, 0], world)[1].cpu(), -share)


def test_patch_coalescing(rank):
    values = of_each(2, 3)
    first, second = values[rank].npu()
    with dist._coalescing_manager(device=first.device):
        dist.all_reduce(first)
        dist.all_reduce(second)
    same([first, second], list(values.sum(0)))

    got = tiled(values[rank])
    with dist._coalescing_manager(device=first.device, async_ops=True) as block:
        dist.isend(values[rank].npu(), 1 - rank)
        dist.irecv(got, 1 - rank)
    block.wait()
    same(got, values[1 - rank])


def test_patch_wait_timeout(rank):
    t = torch.ones(2).npu()
    work = dist.all_reduce(t, async_op=True)
    assert work.wait(timedelta(seconds=1))
    assert work.get_future().wait()[0].tolist() == [2, 2]
