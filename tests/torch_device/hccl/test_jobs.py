"""Whole jobs of two ranks, started as a user would start them."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT, needs_torch

EXAMPLE = ROOT / "examples/two_ranks.py"
SETTINGS = {"ASCEND_RT_VISIBLE_DEVICES": "0,1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_DISABLE_TELEMETRY": "1"}
# PyTorch's store would listen on every interface, so this gives it a socket on loopback.
LAUNCHER = """
import functools, socket, sys
from accelerate.commands.accelerate_cli import main
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous as rendezvous

listener = socket.socket()
listener.bind(("127.0.0.1", 0))
_, port = listener.getsockname()
rendezvous.TCPStore = functools.partial(rendezvous.TCPStore, master_listen_fd=listener.detach())
sys.argv[1:] = f"launch --multi_gpu --num_processes 2 --main_process_port {port} train.py".split()
main()
"""
TRAIN = """
import copy, torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

def train(model, optimizer, loader, backward):
    for batch in loader:
        optimizer.zero_grad()
        backward(model(batch).square().mean())
        optimizer.step()

accelerator = Accelerator()
assert accelerator.device == torch.device("npu", accelerator.process_index)
assert torch.distributed.get_backend() == "hccl"
torch.manual_seed(0)
data = torch.randn(24, 5)
reference = torch.nn.Linear(5, 3)
model = copy.deepcopy(reference)
prepared = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), DataLoader(data, 4))
train(*prepared, accelerator.backward)
train(reference, torch.optim.SGD(reference.parameters(), 0.1), DataLoader(data, 8), torch.Tensor.backward)
torch.testing.assert_close(accelerator.gather(model.weight.detach()).cpu(), reference.weight.repeat(2, 1))
accelerator.print("both ranks agree with the CPU")
accelerator.end_training()
"""


def run(script, folder):
    needs_torch()
    command = [sys.executable, "-m", "jaxnpu", "run", "--refusals", "error", script]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | SETTINGS, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-6000:]
    assert "c10d::allreduce_" in done.stderr  # the report covers the ranks
    return done.stdout


def test_the_guide_shows_the_example():
    assert EXAMPLE.read_text() in (ROOT / "docs/testing-without-a-card.md").read_text()


@pytest.mark.slow
def test_the_example_with_spawn(tmp_path):
    printed = run(EXAMPLE, tmp_path)
    for rank in range(2):
        assert f"rank {rank} agrees with the CPU, and its scale is 512.0" in printed


@pytest.mark.slow
def test_accelerate_launch(tmp_path):
    pytest.importorskip("accelerate")
    (tmp_path / "launch.py").write_text(LAUNCHER)
    (tmp_path / "train.py").write_text(TRAIN)
    assert "both ranks agree with the CPU" in run("launch.py", tmp_path)
