"""Several devices in one process."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_npu
from torch.nn import functional

pytestmark = [
    pytest.mark.chips("950"),
    pytest.mark.skipif(torch.npu.device_count() != 2, reason="needs ASCEND_RT_VISIBLE_DEVICES=0,1"),
]
X = torch.arange(64.0).view(4, 16) / 64


def reloaded(t, **options):
    file = io.BytesIO()
    torch.save(t, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def made_in_a_block():
    index = torch.npu.current_device()
    with torch.npu.device(1 - index), torch.device("npu"), torch.npu.device(index):
        return torch.tensor([1])


@pytest.mark.parametrize(
    "make",
    [
        X.npu,
        lambda: X.to("npu"),
        lambda: X.to(device=torch.device("npu")),
        lambda: X.new_tensor([1], device="npu"),
        lambda: X.type(torch.npu.FloatTensor),
        lambda: torch.as_tensor([1], device="npu"),
        lambda: torch.arange(3, device="npu"),
        lambda: torch.zeros_like(X, device="npu"),
        lambda: torch.nn.Linear(2, 2).to("npu").weight,
        lambda: torch.Generator("npu"),
        lambda: torch.UntypedStorage(4, device="npu"),
        lambda: torch_npu.empty_with_format([2], device="npu"),
        torch.npu.current_stream,
        made_in_a_block,
    ],
)
def test_patch_current_device(make):
    with torch.npu.device(1):
        assert make().device == torch.device("npu:1")
    assert make().device == torch.device("npu:0")


@pytest.mark.parametrize(
    "operation",
    [
        torch.cos,
        torch.clone,
        torch.empty_like,
        copy.deepcopy,
        reloaded,
        lambda t: t.new_tensor([1]),
        lambda t: t.new([1, 2]),
        lambda t: t.new(3),
        lambda t: torch.cat([t, t]),
        lambda t: functional.dropout(t, 0.5),
        lambda t: t.untyped_storage().clone(),
        lambda t: torch_npu.npu_swiglu(t),
        lambda t: torch_npu.npu_format_cast(t.half(), 29),
        lambda t: reloaded(torch_npu.npu_format_cast(t.half(), 29)),
    ],
)
def test_a_result_lies_on_its_arguments_device_and_takes_only_its_memory(operation):
    t = X.to("npu:1")
    first, second = torch.npu.memory_stats(0), torch.npu.memory_allocated(1)
    result = operation(t)
    assert result.device == t.device
    assert torch.npu.memory_stats(0) == first
    assert torch.npu.memory_allocated(1) > second
    assert torch.npu.current_device() == 0


def test_patch_backward_thread():
    """A model is split over both devices, and is trained by a thread that has neither as its own."""

    def gradient(first, second, swiglu):
        x = X.to(first, copy=True).requires_grad_()
        swiglu(functional.dropout(x.sin(), 1e-9).to(second)).square().sum().backward()
        return x.grad

    expected = gradient("cpu", "cpu", lambda t: functional.silu(t[:, :8]) * t[:, 8:])
    with ThreadPoolExecutor(1) as thread:
        for first, second in (("npu:0", "npu:1"), ("npu:1", "npu:0")):
            found = thread.submit(gradient, first, second, torch_npu.npu_swiglu).result()
            assert str(found.device) == first
            torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize(
    "mistake",
    [
        torch.add,
        lambda a, b: torch.stack([a, b]),
        lambda a, b: torch.cos(a, out=b),
        lambda a, b: torch_npu.npu_rms_norm(a, b[0]),
    ],
)
def test_only_a_copy_crosses_devices(mistake):
    a = X.to("npu:0")
    b = torch.zeros(4, 16, device="npu:1")
    with pytest.raises(RuntimeError, match="same device, but found npu:0 and npu:1"):
        mistake(a, b)
    assert b.copy_(a).tolist() == X.tolist()


def test_patch_data_parallel():
    model = torch.nn.Linear(16, 3)
    parallel = torch.nn.DataParallel(copy.deepcopy(model).npu())
    seen = []
    parallel.module.register_forward_hook(lambda _, inputs, y: seen.append((y.device.index, len(y))))
    y = parallel(X[:3].npu())
    y.square().sum().backward()
    model(X[:3]).square().sum().backward()
    assert sorted(seen) == [(0, 2), (1, 1)]
    torch.testing.assert_close(y.cpu(), model(X[:3]))
    torch.testing.assert_close(parallel.module.weight.grad.cpu(), model.weight.grad)


def test_a_device_that_is_not_listed_is_refused():
    for mistake in (lambda: torch.npu.set_device(2), lambda: X.to("npu:2"), lambda: torch.npu.Stream(2)):
        with pytest.raises(RuntimeError, match="are 2 npu devices, so no npu:2"):
            mistake()


def test_each_device_has_its_own_generator():
    torch.manual_seed(3)
    first = torch.rand(4, device="npu:0").tolist()
    assert torch.rand(4, device="npu:1").tolist() == first
    with torch.npu.device(1):
        torch.npu.manual_seed(4)
    assert [generator.initial_seed() for generator in torch.npu.default_generators] == [3, 4]


def test_the_current_device_belongs_to_a_thread_and_follows_a_stream():
    side = torch.npu.Stream(1)
    with torch.npu.stream(side), ThreadPoolExecutor(1) as thread:
        assert torch.accelerator.current_device_index() == 1
        assert thread.submit(torch.npu.current_device).result() == 0
        assert (torch.npu.current_stream(0), torch.npu.current_stream(1)) == (
            torch.npu.default_stream(0),
            side,
        )
    with torch.accelerator.device_index(1):
        assert torch.npu.current_stream() == torch.npu.default_stream(1)
    assert torch.npu.current_device() == 0
