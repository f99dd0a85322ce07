"""The ways to make a group, and ranks that disagree, wait for each other or leave."""

import os
import time
from datetime import timedelta

import pytest

from tests.torch_device.hccl.ranks import DIED, join

torch = pytest.importorskip("torch")
dist = torch.distributed


def ones(count=2, dtype=torch.float32):
    return torch.ones(count, dtype=dtype, device="npu")


def counted(group=None, device="npu"):
    """How many ranks answer."""
    t = torch.ones((), device=device)
    dist.all_reduce(t, group=group)
    return t.item()


@pytest.mark.parametrize("backend", ["hccl", None, "npu:hccl", "cpu:gloo,npu:hccl"])
@pytest.mark.parametrize("is_bound", [False, True])
def test_patch_hccl(rank, store_file, backend, is_bound):
    join(rank, 2, store_file, backend, device_id=ones().device if is_bound else None)
    assert counted() == 2
    assert counted(dist.new_group([0, 1])) == 2
    alone, _ = dist.new_subgroups(1)
    assert counted(alone) == 1
    if backend == "cpu:gloo,npu:hccl":
        assert counted(device="cpu") == 2
    dist.barrier()
    assert dist.group.WORLD.name() == "custom"  # DDP asks, and the default back end answers


def test_a_group_on_hccl_in_a_job_on_gloo(rank, store_file):
    join(rank, 2, store_file, "gloo")
    assert counted(dist.new_group(backend="hccl")) == 2
    with pytest.raises(RuntimeError, match='make the group with "hccl"'):
        counted()


def test_a_group_counts_its_own_ranks(rank_of_three):
    group = dist.new_group([1, 2])
    t = ones() * rank_of_three
    if rank_of_three:
        dist.broadcast(t, 2, group)
        with pytest.raises(
            RuntimeError, match=f"rank {rank_of_three} called .* but rank {3 - rank_of_three}"
        ):
            dist.all_reduce(ones(rank_of_three), group=group)
    assert t.tolist() == [2 * bool(rank_of_three)] * 2


def listening():
    import psutil

    sockets = psutil.Process().net_connections()
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def test_it_listens_on_loopback_until_it_is_destroyed(rank, store_file):
    pytest.importorskip("psutil")
    before = listening()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "absent0")
        with pytest.raises(RuntimeError, match="absent0"):
            join(rank, 2, store_file.with_name(f"unused{rank}"))
        patch.delenv("GLOO_SOCKET_IFNAME")
        join(rank, 2, store_file)
    assert {address.ip for address in listening() - before} == {"127.0.0.1"}
    assert counted() == 2
    dist.destroy_process_group()
    assert not listening() - before


DISAGREEMENTS = {
    "call": (lambda rank: dist.broadcast(ones(), 0) if rank else dist.all_reduce(ones()), "broadcast"),
    "barrier": (lambda rank: dist.barrier() if rank else dist.all_reduce(ones()), "barrier"),
    "type": (lambda rank: dist.all_reduce(ones(2, torch.int32 if rank else torch.float32)), "int32"),
    "size": (lambda rank: dist.all_reduce(ones(2 + rank)), "3 elements"),
    "root": (lambda rank: dist.broadcast(ones(), rank), "root 1"),
    "operation": (lambda rank: dist.all_reduce(ones(), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][rank]), "MAX"),
    "share": (lambda rank: dist.all_gather([ones(), ones()], ones(2 + rank)), "3"),
    "splits": (lambda rank: dist.all_to_all_single(ones(4), ones(4), [1, 3], [1, 3]), "expects"),
    "long send": (lambda rank: dist.recv(ones(2), 0) if rank else dist.send(ones(900), 1), "900 elements"),
    "short send": (lambda rank: dist.recv(ones(900), 0) if rank else dist.send(ones(2), 1), "900 elements"),
    "sent type": (lambda rank: dist.recv(ones(2, torch.int32), 0) if rank else dist.send(ones(), 1), "int32"),
}


@pytest.mark.parametrize("kind", DISAGREEMENTS)
def test_ranks_that_disagree_both_get_an_error_and_can_go_on(rank, kind):
    call, words = DISAGREEMENTS[kind]
    with pytest.raises(RuntimeError, match=f"the ranks disagree.*{words}"):
        call(rank)
    assert counted() == 2
    t = ones() * rank
    if rank:
        dist.recv(t, 0)
    else:
        dist.send(t, 1)
    assert t.tolist() == [0, 0]


def test_ranks_that_disagree_on_the_format(rank):
    import torch_npu

    t = torch_npu.npu_format_cast(torch.ones(32, 32).npu(), 29 if rank else 2)
    with pytest.raises(RuntimeError, match=r"disagree.*FRACTAL_NZ"):
        dist.all_reduce(t)


def assert_deadlock(call, words):
    """Every rank fails, and at least the first to see the deadlock explains it."""
    judges = dist.new_group(backend="gloo")
    with pytest.raises(RuntimeError, match=r"deadlock|has left") as caught:
        call()
    messages = [None] * dist.get_world_size()
    dist.all_gather_object(messages, str(caught.value), judges)
    assert any("deadlock" in message and words in message for message in messages), messages


def test_a_send_against_a_collective(rank):
    assert_deadlock(lambda: counted() if rank else dist.send(ones(), 1), "rank 0 waits for rank 1 in send")


def test_collectives_in_different_groups(rank):
    other = dist.new_group()
    assert_deadlock(lambda: counted(other if rank else None), "not all in the same group")


def test_a_circle_of_receives(rank_of_three):
    assert_deadlock(lambda: dist.recv(ones(), (rank_of_three + 1) % 3), "rank 2 waits for rank 0 in recv")


def test_a_chain_of_waits_behind_a_slow_rank_is_no_deadlock(rank_of_three):
    if rank_of_three == 2:
        time.sleep(2)
        dist.send(ones(), 1)
    if rank_of_three == 1:
        dist.recv(ones(), 2)
    assert counted() == 3


def test_a_job_may_end_as_soon_as_it_has_begun(rank, store_file):
    for job in range(10):
        join(rank, 2, store_file.with_name(f"store{job}"))
        assert dist.get_world_size() == 2
        dist.destroy_process_group()


def test_a_rank_that_leaves_early(rank):
    if rank == 1:
        dist.destroy_process_group()
        return
    with pytest.raises(dist.DistBackendError, match=r"all_reduce.*rank 1 has died, has left"):
        counted()


@pytest.mark.slow
def test_a_rank_that_never_comes(rank):
    counted()  # so that both are there to make the group in time
    brief = dist.new_group(timeout=timedelta(seconds=5))
    judges = dist.new_group(backend="gloo")
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timeout"):
            counted(brief)
    dist.barrier(judges)


def die_or_wait(rank, call):
    counted()
    if rank == 1:
        os._exit(1)
    dist.recv(ones(), 1) if call == "recv" else counted()


@pytest.mark.slow
@pytest.mark.parametrize("call", ["all_reduce", "recv"])
def test_a_rank_that_dies(ranks, store_file, call):
    outcomes = ranks.run(die_or_wait, [{"rank": rank, "call": call} for rank in range(2)], store_file)
    ranks.stop()
    assert f"rank 0 cannot finish {call}" in outcomes[0]
    assert outcomes[1] == DIED
