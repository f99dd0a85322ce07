"""Each way to train on two ranks, against one process that trains on the whole batch on the CPU."""

import contextlib
import copy

import pytest

from tests.torch_device.hccl.ranks import join

torch = pytest.importorskip("torch")
dist = torch.distributed
nn = torch.nn
DDP = nn.parallel.DistributedDataParallel


def network():
    """The rows of its last layer do not divide evenly between the ranks."""
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3))


def train(model, batches, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        (model(batch) - 1).square().mean().backward()
        optimizer.step()


def share(batches, rank):
    return batches.chunk(2, 1)[rank].npu()


def assert_trained_alike(state, reference, batches, **tolerances):
    train(reference, batches)
    torch.testing.assert_close(dict(state), dict(reference.state_dict()), check_device=False, **tolerances)


def whole(model):
    return {name: t.full_tensor() for name, t in model.state_dict().items()}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["hccl", None, "cpu:gloo,npu:hccl"])
def test_ddp(rank, store_file, backend):
    join(rank, 2, store_file, backend)
    reference = network()
    batches = torch.randn(3, 8, 5)
    model = (network() if rank else copy.deepcopy(reference)).npu()  # the weights of rank 0 must arrive
    train(DDP(model, device_ids=[rank], gradient_as_bucket_view=True), share(batches, rank))
    assert_trained_alike(model.state_dict(), reference, batches)


@pytest.mark.slow
@pytest.mark.parametrize(("hook", "atol"), [("allreduce_hook", 1e-6), ("fp16_compress_hook", 2e-3)])
def test_ddp_with_a_hook(rank, hook, atol):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    reference = network()
    batches = torch.randn(3, 8, 5)
    model = DDP(copy.deepcopy(reference).npu())
    model.register_comm_hook(None, getattr(default_hooks, hook))
    train(model, share(batches, rank))
    assert_trained_alike(model.module.state_dict(), reference, batches, atol=atol, rtol=0)


@pytest.mark.slow
def test_ddp_accumulates_without_sync(rank):
    reference = network()
    batches = torch.randn(2, 8, 5)
    model = DDP(copy.deepcopy(reference).npu())
    for batch, context in zip(share(batches, rank), [model.no_sync(), contextlib.nullcontext()], strict=True):
        with context:
            model(batch).sum().backward()
    (reference(batches).sum() / 2).backward()
    torch.testing.assert_close(model.module[0].weight.grad.cpu(), reference[0].weight.grad)


class Branches(nn.ModuleList):
    def forward(self, x, branch):
        return self[branch](x).sum()


@pytest.mark.slow
def test_patch_ddp_pinning(rank):
    reference = Branches(nn.Linear(5, 2) for _ in range(3))
    x = torch.randn(4, 5)
    model = DDP(copy.deepcopy(reference).npu(), find_unused_parameters=True)
    model(x.npu(), rank).backward()
    ((reference(x, 0) + reference(x, 1)) / 2).backward()
    gradients = [[layer.weight.grad for layer in each] for each in (model.module, reference)]
    torch.testing.assert_close(*gradients, check_device=False)
    assert gradients[0][2] is None


@pytest.mark.parametrize(("shape", "affine"), [((7, 3), False), ((7, 3, 2, 4), True)])
def test_sync_batch_norm_with_unequal_shares(rank, shape, affine):
    reference = (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(3, affine=affine)
    for parameter in reference.parameters():
        nn.init.normal_(parameter)
    model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(reference)).npu()
    x = (torch.randn(shape) * 2 + 1).requires_grad_()
    dy = torch.randn(shape)
    want = reference(x)
    want.backward(dy)

    rows = [slice(2), slice(2, None)][rank]
    mine = x.detach()[rows].npu().requires_grad_()
    got = model(mine)
    got.backward(dy[rows].npu())
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    torch.testing.assert_close(
        [got, mine.grad, model.state_dict(), [each.grad for each in model.parameters()]],
        [want[rows], x.grad[rows], reference.state_dict(), [each.grad for each in reference.parameters()]],
        check_device=False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_fsdp_1(rank, use_orig_params):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    reference = network()
    batches = torch.randn(3, 8, 5)
    model = FullyShardedDataParallel(
        copy.deepcopy(reference),
        auto_wrap_policy=ModuleWrapPolicy([nn.Linear]),
        device_id=rank,
        sync_module_states=True,
        use_orig_params=use_orig_params,
    )
    train(model, share(batches, rank))
    assert_trained_alike(model.state_dict(), reference, batches)


@pytest.mark.slow
def test_patch_sharded_scaler(rank):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    reference = network()
    batches = torch.randn(3, 8, 5)
    model = FullyShardedDataParallel(copy.deepcopy(reference), device_id=rank)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    scaler = ShardedGradScaler(init_scale=8.0)
    for step, batch in enumerate(share(batches, rank)):
        optimizer.zero_grad()
        scaler.scale((model(batch) - 1).square().mean()).backward()
        if step == 0 and rank == 1:  # only this rank's shard overflows
            next(model.parameters()).grad[0] = torch.inf
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 4
    assert_trained_alike(model.state_dict(), reference, batches[1:])


def sharded(reference, **options):
    from torch.distributed.fsdp import fully_shard

    model = copy.deepcopy(reference)
    for module in (model[0], model[2], model):
        fully_shard(module, **options)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "bfloat16", "offloaded"])
def test_fsdp_2(rank, store_file, kind):
    from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy

    join(rank, 2, store_file, "cpu:gloo,npu:hccl", device_id=rank)
    options, atol = {
        "plain": ({}, 1e-6),
        "bfloat16": ({"mp_policy": MixedPrecisionPolicy(torch.bfloat16, torch.float32)}, 2e-2),
        "offloaded": ({"offload_policy": CPUOffloadPolicy()}, 1e-6),
    }[kind]
    reference = network()
    batches = torch.randn(3, 8, 5)
    model = sharded(reference, **options)
    assert model[0].weight.to_local().shape == (3, 5)
    train(model, share(batches, rank))
    assert_trained_alike(whole(model), reference, batches, atol=atol, rtol=0)


@pytest.mark.slow
def test_tensor_parallelism(rank):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    reference = network()
    batches = torch.randn(3, 8, 5)
    mesh = dist.init_device_mesh("npu", (1, 2), mesh_dim_names=("data", "tensor"))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(copy.deepcopy(reference).npu(), mesh["tensor"], plan)
    assert model[2].weight.to_local().shape == (3, 3)
    train(model, batches.npu())
    assert_trained_alike(whole(model), reference, batches)


@pytest.mark.slow
def test_a_distributed_checkpoint_resumes_and_loads_on_the_cpu(rank, tmp_path):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    def started(weights):
        model = sharded(weights)
        return model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    def state_of(model, optimizer):
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    reference = network()
    batches = torch.randn(4, 8, 5)
    model, optimizer = started(reference)
    train(model, share(batches[:2], rank), optimizer)
    checkpoint.save(state_of(model, optimizer), checkpoint_id=tmp_path / "saved")
    on_cpu = {"model": network().state_dict()}
    checkpoint.load(on_cpu, checkpoint_id=tmp_path / "saved", no_dist=True)
    assert_trained_alike(on_cpu["model"], copy.deepcopy(reference), batches[:2])

    model, optimizer = started(network())
    state = state_of(model, optimizer)
    checkpoint.load(state, checkpoint_id=tmp_path / "saved")
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    train(model, share(batches[2:], rank), optimizer)
    assert_trained_alike(whole(model), reference, batches)
