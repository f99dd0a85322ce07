"""`jaxnpu run`, `pytest --npu-chip` and `install`, each in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, needs_torch, run_installed

pytestmark = pytest.mark.usefixtures("torch_and_a_folder")
ON_DEVICE = Path(__file__).with_name("on_device")


@pytest.fixture
def torch_and_a_folder(tmp_path, monkeypatch):
    needs_torch()
    monkeypatch.chdir(tmp_path)


def python(*arguments, status=0, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("chip", "marks"),
    [
        *((chip, "not slow and not real_data") for chip in ("910B", "950", "310P")),
        *(pytest.param(chip, "slow", marks=pytest.mark.slow) for chip in ("910B", "950")),
        pytest.param("910B", "real_data", marks=pytest.mark.real_data),
    ],
)
def test_on_the_device(chip, marks, monkeypatch):
    # The 950 has the tests of several devices.
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "0,1" if chip == "950" else "0")
    assert " passed" in python(
        "-m", "pytest", "-q", "--tb=short", "--npu-chip", chip, "-m", marks, ON_DEVICE, cwd=ROOT
    )


def test_a_program_keeps_its_arguments_and_status_and_gets_a_report():
    Path("helper.py").write_text("ROWS = 5\n")
    Path("train.py").write_text("""import sys, torch, torch_npu, helper
for _ in range(3):
    t = torch_npu.npu_format_cast(torch.ones(helper.ROWS, 20).npu(), 29)
    t.double().sigmoid()
from torch_npu.contrib import transfer_to_npu
with torch.device("cuda"):
    print(torch.ones(1).device, t.cpu().cuda().is_cuda, torch.cuda.get_device_name())
print(__name__, sys.argv[1:], "jax" in sys.modules)
sys.exit(7)
""")
    printed = run_installed("run --chip Ascend910B3 train.py --chip x -h", 7)
    assert "npu:0 True Ascend910B3\n__main__ ['--chip', 'x', '-h'] False" in printed
    assert "not modelled, run on the CPU: 3 calls: sigmoid 3" in printed
    assert "train.py:3: 3 x ND to FRACTAL_NZ, 6,144 bytes" in printed
    assert printed.count("float64") == 1


def test_the_report_lists_the_ten_casts_that_wrote_the_most():
    """Line n casts n tiles of 1,024 bytes once, except that line 2 casts one tile twice."""
    lines = [
        "import torch, torch_npu",
        "for _ in 'ab': torch_npu.npu_format_cast(torch.ones(16, 16).npu(), 29)",
    ]
    lines += [f"torch_npu.npu_format_cast(torch.ones({16 * n}, 16).npu(), 29)" for n in range(3, 14)]
    Path("casts.py").write_text("\n".join(lines))
    printed = run_installed("run --chip 910B casts.py")
    assert "format casts: 13, which wrote 92,160 bytes" in printed
    listed = [line.strip() for line in printed.splitlines() if "casts.py:" in line]
    assert listed == [f"casts.py:{n}: 1 x ND to FRACTAL_NZ, {1024 * n:,} bytes" for n in range(13, 3, -1)]
    assert "and 2 smaller ones" in printed


def test_strict_mode_and_a_module():
    Path("job.py").write_text(
        "import torch\nprint(torch.zeros(2, device='npu').T.clone())\ntorch.ones(2).npu().cos()"
    )
    printed = python("-m", "jaxnpu", "run", "--strict", "-m", "job", status=1)
    assert "tensor([0., 0.]" in printed
    assert "NotImplementedError: cos is not modelled" in printed


def test_the_report_opens_with_each_refusal_and_is_written_when_the_program_fails():
    script = Path('odd "name"\x1b\n.py')
    script.write_text("""import os, torch
x = torch.ones(2, 2, dtype=torch.int64).npu()
for _ in range(3):
    x.mm(x)
x.float().lgamma()
os.chdir("..")
raise KeyError
""")
    printed = python("-m", "jaxnpu", "run", "--report", "report.json", script, status=1)
    lines = printed[printed.index("jaxnpu modelled") :].splitlines()
    assert lines[1] == "  the card would refuse, with CANN 9.1.0: 3 calls"
    assert lines[2].startswith('    odd "name"\\x1b\\n.py:4: 3 calls: mm does not take int64')
    assert lines[2].endswith("it takes float16, bfloat16, float32")
    assert lines[3] == "  the card would run on the CPU, which is slow: 1 call"
    assert printed.count("does not take") == 1

    report = json.loads(Path("report.json").read_text())
    (refused,) = report["refused"]
    assert (refused["line"], refused["operator"], refused["calls"]) == (f"{script}:4", "mm", 3)
    assert refused["types"] == ["float16", "bfloat16", "float32"]
    assert [entry["operator"] for entry in report["cpu"]] == ["lgamma"]
    assert report["not_modelled"] == {"mm": 3}


def test_both_launchers_can_make_a_refusal_an_error():
    Path("test_a.py").write_text("import torch\nx = torch.ones(2, 2).long().npu()\nx.mm(x)\n")
    message = "RuntimeError: an NPU would refuse this call: mm"
    assert message in python("-m", "jaxnpu", "run", "--refusals", "error", "test_a.py", status=1)
    assert message in python("-m", "pytest", "--npu-chip", "910B", "--npu-refusals", "error", status=2)
    assert "needs --npu-chip" in python("-m", "pytest", "--npu-refusals", "error", status=4)


def test_what_only_a_new_process_shows():
    Path("job.py").write_text("""import torch
from torch_npu.contrib import transfer_to_npu
print(torch.cuda.DoubleTensor([1]).dtype, torch.fft.fftfreq(4, device="cuda").device)
print(torch.Generator("npu").initial_seed() == torch.Generator().initial_seed())
print(torch.npu.initial_seed())
""")
    first, second = (run_installed("run job.py", 0).splitlines() for _ in range(2))
    assert first[:2] == ["torch.float32 npu:0", "True"]
    assert first[2] != second[2]


def test_refusals():
    Path("real/torch_npu").mkdir(parents=True)
    Path("real/torch_npu/__init__.py").touch()
    Path("old").mkdir()
    Path("old/torch.py").write_text("__version__ = '2.7.1'")
    for folder, message in (("real", "a real torch_npu"), ("old", "this is 2.7.1")):
        assert message in run_installed("run -m this", 2, env=os.environ | {"PYTHONPATH": folder})
    assert "no script missing.py" in run_installed("run missing.py", 2)
    assert "'warn', 'error' or 'ignore'" in run_installed("run --refusals stop -m this", 2)
    assert "missing/r.json" in run_installed("run --report missing/r.json -m this", 2)
    assert "overwrite the script" in run_installed("run --report old/torch.py old/torch.py", 2)
    assert "unknown chip" in run_installed("run --chip 911 -m this", 2)


def test_a_mock_stops_the_run():
    Path("conftest.py").write_text(
        "import sys, unittest.mock\nsys.modules['torch_npu'] = unittest.mock.MagicMock()"
    )
    Path("test_a.py").write_text("def test_a(): pass")
    assert "remove that mock" in python("-m", "pytest", "--npu-chip", "910B", status=4)


def test_nothing_happens_without_being_asked():
    Path("test_a.py").write_text("""import importlib.util, sys
def test_a():
    import jaxnpu.torch_device
    assert not {"torch", "jax"} & set(sys.modules) and not importlib.util.find_spec("torch_npu")
""")
    assert "1 passed" in python("-m", "pytest", "-p", "no:jaxtyping")
