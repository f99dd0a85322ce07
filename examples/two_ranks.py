"""Trains on two devices in mixed precision, and checks the result against one process on the CPU."""

import copy
import tempfile

import torch
import torch.distributed as dist
import torch_npu
from torch import nn

RANKS = 2


def loss_of(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    return nn.functional.mse_loss(model(batch), batch.sin())


def train(rank: int, store: str) -> None:
    torch_npu.npu.set_device(rank)
    dist.init_process_group("hccl", init_method=store, rank=rank, world_size=RANKS)
    torch.manual_seed(0)
    batches = torch.randn(6, 16, 8)
    reference = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 8))

    model = nn.parallel.DistributedDataParallel(copy.deepcopy(reference).npu(), device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    scaler = torch_npu.npu.amp.GradScaler(init_scale=1024.0)
    for step, batch in enumerate(batches):
        share = batch.chunk(RANKS)[rank].npu()
        if step == 0 and rank == 1:
            share *= 1e6  # this overflows float16 on one rank, and both must skip the step
        optimizer.zero_grad()
        with torch.autocast("npu"):
            loss = loss_of(model, share)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    optimizer = torch.optim.SGD(reference.parameters(), lr=0.5)
    for batch in batches[1:]:
        optimizer.zero_grad()
        loss_of(reference, batch).backward()
        optimizer.step()
    trained = model.module.cpu().state_dict()
    torch.testing.assert_close(trained, reference.state_dict(), atol=1e-3, rtol=0)
    print(f"rank {rank} agrees with the CPU, and its scale is {scaler.get_scale()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, args=(f"file://{folder}/store",), nprocs=RANKS)
