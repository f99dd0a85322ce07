"""`torch.compile` gives what the program gives without it, and the profilers let a program run."""

import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch._dynamo.testing import CompileCounterWithBackend
from torch_npu import profiler

pytestmark = pytest.mark.filterwarnings("ignore:torch.compile traced")
X, W = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def with_gradient(function, device="npu"):
    torch.manual_seed(0)
    x = X.to(device, copy=True).requires_grad_()
    y = function(x)
    y.float().square().sum().backward()
    return y.cpu(), x.grad.cpu(), torch.npu.get_rng_state()


def test_patch_inductor():
    def function(x):
        return (x @ x).softmax(0) + torch.arange(4, device=x.device)

    with pytest.warns(UserWarning, match="runs it eagerly"):
        got = with_gradient(torch.compile(function, fullgraph=True))
    torch.testing.assert_close(got, with_gradient(function, "cpu"))
    assert torch.compile(lambda: torch.ones(2, device="npu") * 2)().tolist() == [2, 2]


def test_patch_npu_backends():
    compiled = torch.compile(lambda x: x.cos(), backend="npu", options={"any": True})
    with pytest.warns(UserWarning, match="runs it eagerly"):
        torch.testing.assert_close(compiled(X.npu()).cpu(), X.cos())


def test_patch_own_frames():
    def function(x):
        picked = (x * 2)[x > 0].tolist()
        return torch.tensor(picked, device=x.device).sum()

    counts = []
    for device in ("cpu", "npu"):
        torch.compiler.reset()
        counter = CompileCounterWithBackend("eager")
        torch.testing.assert_close(torch.compile(function, backend=counter)(X.to(device)).cpu(), function(X))
        counts.append(counter.frame_count)
    assert counts[0] == counts[1]


def attention(x):
    with torch.no_grad():
        y = F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=True)
    return y * x


def mixed(x):
    with torch.npu.amp.autocast():
        return (x @ x).softmax(0) @ x


def norm(x):
    y, rstd = torch_npu.npu_rms_norm(x.sin(), x[0])
    return torch_npu.npu_swiglu(y * rstd)


def fused_attention(x):
    q = x.half().repeat(1, 4)[None]
    return torch_npu.npu_fusion_attention(q, q, q, 1, "BSH", keep_prob=0.5)[0] + 1


def formats(x):
    tiled = torch_npu.npu_format_cast(x + 1, 29)
    return tiled * int(torch_npu.get_npu_format(tiled)) + torch.ops.npu.get_npu_format(tiled)


def cell(x):
    return torch.gru_cell(x.sin(), x, x.repeat(3, 1), x.repeat(3, 1)).cos()


@pytest.mark.slow
@pytest.mark.usefixtures("internal_formats")
@pytest.mark.parametrize("backend", ["npu", "aot_eager"])
@pytest.mark.parametrize(
    ("function", "is_one_graph"),
    [
        (lambda x: F.dropout(x, 0.5), True),
        (lambda x: F.dropout(x + 1, 0.5, inplace=True), True),
        (attention, True),
        (mixed, True),
        (norm, True),
        (fused_attention, False),
        (formats, False),
        (cell, False),
    ],
)
def test_the_devices_own_kernels(function, is_one_graph, backend):
    # A back end that traces the backward pass cannot trace that of a fused operator.
    fullgraph = is_one_graph and (backend == "npu" or function is not norm)
    compiled = torch.compile(function, backend=backend, fullgraph=fullgraph)
    torch.testing.assert_close(with_gradient(compiled), with_gradient(function))


def test_a_fused_operator_follows_a_new_shape_and_still_refuses_a_wrong_one():
    compiled = torch.compile(lambda x: torch_npu.npu_swiglu(x).flatten(), backend="npu")
    for x in (X, X[:3, :2]):
        gate, value = x.chunk(2, -1)
        torch.testing.assert_close(compiled(x.npu()).cpu(), (F.silu(gate) * value).flatten())
    with pytest.raises(RuntimeError, match="npu_swiglu: "):
        compiled(X[:, :3].npu())


@pytest.fixture
def sharded():
    """A DTensor's share on the first of two ranks. PyTorch's fake group needs no second process."""
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("npu:fake", rank=0, world_size=2, store=FakeStore())
    mesh = init_device_mesh("npu", (2,))
    yield lambda local: DTensor.from_local(local, mesh, [Shard(0)])
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_dtensors_have_no_memory_either(sharded):
    local = X.npu()[None, None].requires_grad_()
    x = sharded(local)
    with torch.no_grad():
        attended = F.scaled_dot_product_attention(x, x, x).to_local()
    torch.testing.assert_close(attended.cpu()[0], F.scaled_dot_product_attention(X[None], X[None], X[None]))

    dropped = F.dropout(x, 0.5).to_local()
    dropped.sum().backward()
    assert set(local.grad.flatten().tolist()) == {0, 2}
    assert torch.equal(dropped, local * local.grad)

    with pytest.raises(RuntimeError, match="npu_swiglu"):
        torch_npu.npu_swiglu(x)


def test_torch_npus_profiler_keeps_the_schedule_and_writes_nothing(tmp_path):
    def steps_of_the_traces(module):
        steps = []
        plan = module.schedule(wait=1, warmup=1, active=2, skip_first=1)
        with module.profile(schedule=plan, on_trace_ready=lambda p: steps.append(p.step_num)) as profile:
            for _ in range(11):
                profile.step()
        return steps, profile

    with pytest.warns(UserWarning, match="records nothing"):
        steps, profile = steps_of_the_traces(profiler)
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
    assert steps == steps_of_the_traces(torch.profiler)[0] == [5, 9, 11]
    with pytest.warns(UserWarning, match="records nothing"):
        profiler.dynamic_profile.init(str(tmp_path))
    assert not list(tmp_path.iterdir())


def test_pytorchs_profiler_records_the_operators():
    x = X.npu()
    with torch.profiler.profile(record_shapes=True) as profile:
        x.cos()
    assert "aten::cos" in profile.key_averages().table()
