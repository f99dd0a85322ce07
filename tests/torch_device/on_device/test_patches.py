"""Each patch has a test of what it does, and one that fails by its name when PyTorch changes under it."""

import io
import os
import pickle
import re
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch_npu import get_npu_format, npu_format_cast

from jaxnpu._src.torch_device.patches.table import PATCHES
from jaxnpu._src.torch_device.record import RECORD

FOLDER = Path(__file__).parents[1]
# What `signatures.py` prints for every accepted PyTorch. A failure shows the lines to check and then add.
PINNED = FOLDER / "patched.txt"
each_patch = pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)


@pytest.fixture(scope="module")
def declared():
    targets = sorted({target for patch in PATCHES for target in patch.changes})
    printed = subprocess.check_output(
        [sys.executable, FOLDER / "signatures.py"],
        input="\n".join(targets),
        env=os.environ | {"JAXNPU_CHIP": ""},
        text=True,
    )
    return dict(zip(targets, printed.splitlines(), strict=True))


@each_patch
def test_pytorch_still_declares_what_is_patched(patch, declared):
    pinned = PINNED.read_text().splitlines()
    # All of `torch.npu` is put into `torch.cuda`, whatever was there.
    lines = [declared[target] for target in patch.changes if not re.fullmatch(r"torch\.cuda\.\w+", target)]
    changed = [line for line in lines if line not in pinned]
    assert not changed, "\n".join([f"PyTorch has changed under the patch {patch.name}:", *changed])


@each_patch
def test_each_has_a_test_of_its_own(patch):
    assert any(f"def test_patch_{patch.name}(" in file.read_text() for file in FOLDER.rglob("*.py"))


class Asks:
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func


@pytest.mark.parametrize("name", ["empty_like", "zeros_like", "rand_like", "normal"])
def test_a_wrapped_factory_is_itself_to_torch_function(name):
    factory = getattr(torch, name)
    arguments = [Asks(), 1.0] if name == "normal" else [Asks()]
    assert factory(*arguments) is factory
    assert pickle.loads(pickle.dumps(factory)) is factory


class Watching(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


def test_a_wrapped_factory_is_itself_to_a_mode_and_obeys_the_default_device():
    with Watching() as mode:
        torch.ones(2).new_zeros(size=[1])
        torch.zeros(size=[2])
    assert mode.seen == [torch.ones, torch.Tensor.new_zeros, torch.zeros]
    with torch.device("meta"):
        assert torch.ones(2).is_meta
        assert torch.tensor([1]).is_meta


def test_a_subclass_does_not_see_the_steps_of_a_kernel():
    layer = torch.nn.LazyLinear(3).to("npu")  # its parameters raise when asked for their shape
    assert layer(torch.ones(1, 2).npu()).shape == (1, 3)


def test_patch_pinning():
    assert not torch.ones(2).is_pinned()
    for pinned in (torch.ones(2).pin_memory(), torch.ones(2, pin_memory=True)):
        assert pinned.is_pinned()
        assert pinned.tolist() == [1, 1]
    assert torch.ones(2).new_zeros(3, pin_memory=True).is_pinned()


def test_patch_storages():
    storage = torch.UntypedStorage([1, 2], device="npu")
    copy = storage.clone().resize_(1)
    assert (copy.device.type, copy.tolist(), storage.tolist()) == ("npu", [1], [1, 2])
    assert storage.new().device == storage.device


def test_patch_sharing():
    with pytest.raises(NotImplementedError, match="another process"):
        ForkingPickler.dumps(torch.ones(2).npu())


@pytest.mark.parametrize("is_zip", [True, False])
def test_patch_checkpoints(is_zip):
    x = torch.arange(60.0).view(3, 20)
    file = io.BytesIO()
    torch.save(npu_format_cast(x.npu(), 29), file, _use_new_zipfile_serialization=is_zip)
    assert x.numpy().tobytes() in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert (get_npu_format(loaded), loaded.tolist()) == (29, x.tolist())


def test_patch_printing():
    t = torch.tensor([1.5, 2.0]).npu()
    before = dict(RECORD.on_cpu)
    assert repr(t) == "tensor([1.5000, 2.0000], device='npu:0')"
    assert RECORD.on_cpu == before


def test_patch_tensor_types():
    t = torch.ones(2).type("torch.npu.HalfTensor")
    assert (t.is_npu, t.dtype) == (True, torch.float16)


def test_patch_generators():
    generator = torch.Generator("npu")
    assert generator.device == torch.device("npu", 0)
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.default_generator, torch.Generator)


def test_patch_record_stream():
    assert torch.ones(2).npu().record_stream(torch.npu.Stream()) is None


def test_patch_accelerator():
    accelerator = torch.accelerator
    kept = torch.ones(256).npu()
    for call in (accelerator.synchronize, accelerator.empty_cache, accelerator.empty_host_cache):
        assert call() is None
    accelerator.reset_peak_memory_stats()
    accelerator.reset_accumulated_memory_stats()
    assert accelerator.max_memory_allocated() == accelerator.memory_reserved() >= kept.nbytes
    assert accelerator.memory_stats() == torch.npu.memory_stats()
    assert accelerator.get_memory_info() == torch.npu.mem_get_info()
    side = torch.npu.Stream()
    accelerator.set_stream(side)
    assert accelerator.current_stream() == torch.npu.current_stream() == side
    accelerator.set_stream(torch.npu.default_stream())


def test_patch_streams():
    for stream in (torch.Stream(), torch.Stream("npu"), torch.npu.Stream(priority=-1)):
        assert isinstance(stream, torch.Stream)
        assert stream != torch.npu.default_stream()
        with stream:
            assert torch.npu.current_stream() == stream
        stream.wait_stream(torch.npu.current_stream())
        stream.wait_event(stream.record_event())
    start = torch.Event(enable_timing=True)
    end = torch.npu.Event(enable_timing=True)
    start.record()
    end.record()
    start.synchronize()
    assert start.query()
    assert start.elapsed_time(end) > 0
    assert isinstance(end, torch.Event)
    assert isinstance(torch.Stream("cpu"), torch.Stream)
    assert not isinstance(torch.Stream("cpu"), torch.npu.Stream)


@pytest.mark.chips("910B", "310P")
def test_patch_foreach(request):
    weight = torch.ones(2, device="npu", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    with Watching() as mode:
        torch.optim.SGD([weight], lr=0.5).step()
    assert (
        mode.seen.count(torch._foreach_add_) == {"910B": 1, "310P": 0}[request.config.getoption("npu_chip")]
    )


def test_patch_profiler():
    with torch.autograd.profiler.profile(use_device="npu") as profile:
        torch.ones(2).npu().cos()
    assert "aten::cos" in [event.name for event in profile.function_events]
