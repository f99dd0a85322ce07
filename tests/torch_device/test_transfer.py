"""Programs for CUDA. `transfer_to_npu` cannot be undone, so they share one process of their own."""

import subprocess
import sys

import pytest

from tests.support import needs_torch

PROGRAM = """
import sys, torch
from torch_npu.contrib import transfer_to_npu
for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except Exception as error:
        print(repr(error), flush=True)
"""


@pytest.fixture(scope="module")
def evaluated():
    """A function that gives the `repr` of an expression's value, after the transfer."""
    needs_torch()
    command = [sys.executable, "-c", f"import jaxnpu.torch_device as d; d.install('910B')\n{PROGRAM}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def evaluate(expression):
            print(expression, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield evaluate


@pytest.mark.parametrize(
    "made",
    [
        "torch.ones(2, device='cuda')",
        "torch.as_tensor([1], device=torch.device('cuda:0'))",
        "torch.ones(2).to('cuda')",
        "torch.nn.Linear(2, 2).to('cuda').weight",
        "torch.nn.LazyLinear(2).to('cuda').weight",
        "torch.Generator('cuda')",
        "torch.UntypedStorage(2, device='cuda')",
    ],
)
def test_patch_cuda_arguments(evaluated, made):
    assert evaluated(f"{made}.device") == "device(type='npu', index=0)"


def test_an_event_for_cuda(evaluated):
    assert evaluated("isinstance(torch.Event(device='cuda:0'), torch.npu.Event)") == "True"


def test_patch_cuda_methods(evaluated):
    assert evaluated("torch.ones(2).cuda().is_npu, torch.ones(2).is_cuda") == "(True, False)"
    assert evaluated("torch.nn.Linear(2, 2).cuda('cuda:0').weight.is_cuda") == "True"


def test_patch_cuda_module(evaluated):
    assert evaluated("torch.cuda.get_device_name('cuda:0')") == "'Ascend910B1'"
    assert evaluated("isinstance(torch.npu.Stream(), torch.cuda.Stream)") == "True"
    assert evaluated("torch.cuda.random.manual_seed(7), torch.npu.initial_seed()") == "(None, 7)"


PRODUCT = "lambda: (torch.ones(2, 2, device='cuda') @ torch.ones(2, 2).cuda()).dtype"


@pytest.mark.parametrize("autocast", ["torch.autocast('cuda')", "torch.cuda.amp.autocast()"])
def test_patch_cuda_amp(evaluated, autocast):
    assert evaluated(f"{autocast}({PRODUCT})()") == "torch.float16"


def test_the_scalers_for_cuda(evaluated):
    assert evaluated("torch.cuda.amp.GradScaler().state_dict()['dynamic']") == "True"
    assert evaluated("torch.amp.GradScaler('cuda', 4.0).scale(torch.ones(()).cuda()).item()") == "4.0"


@pytest.mark.slow
@pytest.mark.parametrize("autocast", ["torch.autocast('cuda')", "torch.cuda.amp.autocast()"])
def test_a_compiled_function_for_cuda(evaluated, autocast):
    function = "lambda x: torch.cuda.synchronize() or x.to('cuda') @ torch.ones(2, device='cuda').cuda()"
    call = f"torch.compile({autocast}({function}), fullgraph=True)(torch.ones(2, 2))"
    assert evaluated(call) == "tensor([2., 2.], device='npu:0', dtype=torch.float16)"


def test_patch_cuda_profiler(evaluated):
    made = "torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])"
    assert evaluated(f"isinstance({made}, sys.modules['torch_npu'].profiler.profile)") == "True"
    assert evaluated("torch.profiler.schedule(1, 1)(1).name") == "'RECORD_AND_SAVE'"


def test_patch_cuda_tools(evaluated):
    assert evaluated("type(torch.jit.script(torch.nn.ReLU())).__name__") == "'ReLU'"
    assert "graph capture is not modelled" in evaluated("torch.cuda.CUDAGraph()")
    assert evaluated("torch._utils._get_available_device_type()") == "'npu'"


@pytest.mark.slow
def test_patch_cuda_distributed(evaluated):
    dist = "torch.distributed"
    job = f"store={dist}.HashStore(), rank=0, world_size=1, device_id=torch.device('cuda', 0)"
    assert (
        evaluated(f"{dist}.is_nccl_available(), {dist}.init_process_group('nccl', {job})") == "(True, None)"
    )
    assert evaluated(f"{dist}.get_backend({dist}.new_group(backend='cuda:nccl'))") == "'npu:hccl'"
    assert evaluated(f"{dist}.init_device_mesh('cuda', (1,)).device_type") == "'npu'"
    model = "torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).cuda(), device_ids=['cuda:0'])"
    assert evaluated(f"{model}(torch.ones(1, 2)).is_npu") == "True"
    fsdp = f"__import__('{dist}.fsdp').distributed.fsdp.FullyShardedDataParallel"
    assert evaluated(f"{fsdp}(torch.nn.Linear(2, 2), device_id='cuda:0').compute_device.type") == "'npu'"
    assert evaluated(f"{dist}.destroy_process_group()") == "None"
