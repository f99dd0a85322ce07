"""The device in processes that did not install it themselves, and the report that covers them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs_torch, run_installed


@pytest.fixture(autouse=True)
def _torch_and_a_folder(tmp_path, monkeypatch):
    needs_torch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def python(program, **variables):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def test_without_the_variable_pytorch_is_as_it_was():
    done = python("""import importlib.util, sys, torch
print([name for name in sys.modules if name.startswith(("jax", "_jax"))])
print(importlib.util.find_spec("torch_npu"), torch.empty is torch._C._VariableFunctions.empty)""")
    assert done.stdout == "['_jaxnpu_autoload']\nNone True\n"


@pytest.mark.parametrize("first", ["torch", "torch_npu.npu.memory"])
def test_the_variable_gives_the_device_whichever_is_imported_first(first):
    program = f"""import {first}, os, sys, torch
os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "4,5,6"  # which counts until the first use
torch_npu = sys.modules["torch_npu"]
print(torch_npu.npu is torch.npu, torch_npu.npu_swiglu, torch.ones(1).cuda(2).device)
print(torch.npu.mem_get_info(), torch.npu.get_device_name(), "jax" in sys.modules)"""
    done = python(program, JAXNPU_CHIP="310P", JAXNPU_MEMORY="1KiB", TORCH_TRANSFER_TO_NPU="1")
    assert done.stdout == "True npu.npu_swiglu npu:2\n(1024, 1024) Ascend310P3 False\n", done.stderr
    assert "jaxnpu modelled an Ascend310P3; no NPU" in done.stderr


def test_a_bad_variable_is_named_and_an_idle_process_is_silent():
    assert (
        "JAXNPU_STRICT must be 0 or 1"
        in python("import torch_npu", JAXNPU_CHIP="950", JAXNPU_STRICT="y").stderr
    )
    done = python(
        "import torch; print(torch.npu.is_available())", JAXNPU_CHIP="950", ASCEND_RT_VISIBLE_DEVICES=""
    )
    assert (done.stdout, done.stderr) == ("False\n", "")


def test_one_report_covers_children_however_they_start_and_end():
    Path("job.py").write_text("""import multiprocessing, os, signal, torch_npu, torch

def work(operator, calls):
    try:
        x = torch.ones(2, 2, dtype=torch.int64, device="npu")
    except RuntimeError as error:
        raise SystemExit(error)
    print(torch.npu.mem_get_info()[1], flush=True)
    for _ in range(calls):
        getattr(torch, operator)(x, x)
    os.kill(os.getpid(), signal.SIGKILL)

def run(method, *arguments):
    child = multiprocessing.get_context(method).Process(target=work, args=arguments)
    child.start()
    child.join()

if __name__ == "__main__":
    run("fork", "mul", 2)
    torch.ones(1).npu().cos()
    run("fork", "sub", 1)
    run("spawn", "mm", 3)
    if os.fork() == 0:
        raise SystemExit
    os.wait()
""")
    printed = run_installed("run --memory 1MiB --report report.json job.py")
    assert printed.count("1048576\n") == 2
    assert "forked after its parent used the npu device" in printed
    assert printed.count("jaxnpu modelled") == 1
    assert "jaxnpu modelled an Ascend910B1 in 3 processes" in printed
    assert "job.py:10: 3 calls: mm does not take int64" in printed
    report = json.loads(Path("report.json").read_text())
    assert (report["processes"], report["not_modelled"]) == (3, {"cos": 1, "mul": 2, "mm": 3})
    assert not list(Path().glob("jaxnpu-*"))


def test_a_command_of_the_environment_is_run_by_its_name():
    assert "--nproc-per-node" in run_installed("run torchrun --help")
