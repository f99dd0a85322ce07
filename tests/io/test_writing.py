"""Output is whole or absent, and others can read it."""

import json
import os
import resource
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors

import jaxnpu as npu
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.readers import open_file
from jaxnpu._src.io.writers import replacing
from tests.support import assert_same_bits, labels, needs_torch, run

X = labels((15, 17), np.float16)
MAIN = "import runpy; runpy.run_module('jaxnpu', run_name='__main__')"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("name", ["out.npy", "out.bin", "out.safetensors", "out.png"])
def test_a_write_that_fails_at_its_first_a_middle_or_its_last_byte(name, tmp_path):
    line = f"explain 4x4 fp16 NZ --plot {name}" if name == "out.png" else f"convert x.npy {name} --to NZ"
    run(line)
    size = (tmp_path / name).stat().st_size
    (tmp_path / name).write_bytes(b"old")
    for limit in (0, size // 2, size - 1):
        # The child sets its own limit, since this process has threads and must not fork.
        code = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, ({limit}, {limit})); {MAIN}"
        result = subprocess.run(
            [sys.executable, "-B", "-c", code, *line.split()], capture_output=True, text=True
        )
        assert (result.returncode, f"cannot write {name}" in result.stderr) == (2, True), result.stderr
        assert ((tmp_path / name).read_bytes(), names(tmp_path)) == (b"old", [name, "x.npy"])


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(number, tmp_path):
    code = (
        f"import os, signal; signal.signal({number}, signal.SIG_DFL); "
        f"os.fsync = lambda _: signal.raise_signal({number}); {MAIN}"
    )
    result = subprocess.run([sys.executable, "-c", code, "convert", "x.npy", "out.npy", "--to", "NZ"])
    assert (result.returncode, names(tmp_path)) == (128 + number, ["x.npy"])


def test_a_private_file_is_private_from_its_first_byte(tmp_path):
    (tmp_path / "x.npy").chmod(0o600)
    with replacing(tmp_path / "x.npy") as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == 0o600


def test_a_read_only_file_is_refused_and_a_link_is_replaced_itself(tmp_path):
    (tmp_path / "x.npy").chmod(0o444)
    with pytest.raises(PermissionError, match=r"x\.npy.*read-only"):
        npu.save("x.npy", X + 1)
    (tmp_path / "link.npy").symlink_to("x.npy")
    npu.save("link.npy", X + 1)
    assert_same_bits([np.load("x.npy"), np.load("link.npy")], [X, X + 1])
    (tmp_path / "loop.npy").symlink_to("loop.npy")
    assert "cannot write loop.npy" in run("convert x.npy loop.npy --to NZ", 2)


@pytest.mark.parametrize("name", ["y.npy", "y.safetensors"])
def test_an_input_that_is_replaced_meanwhile(name, tmp_path):
    npu.save(name, X)
    (tensor,) = open_file(tmp_path / name, Description()).tensors.values()
    npu.save(name, X + 1)
    with pytest.raises(ValueError, match="changed while"):
        tensor.fetch()


def test_a_tensor_that_is_left_alone_keeps_its_type_and_shape(tmp_path):
    declared = {"fp4": ("F4", [2, 8]), "fnuz": ("F8_E4M3FNUZ", [2, 4]), "w": ("F16", [2, 2])}
    header = {
        name: {"dtype": code, "shape": shape, "data_offsets": [8 * at, 8 * at + 8]}
        for at, (name, (code, shape)) in enumerate(declared.items())
    }
    text = json.dumps(header).encode()
    (tmp_path / "in.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(range(24)))
    run("convert in.safetensors out.safetensors --to NZ --only w")
    before, after = (
        dict(safetensors.deserialize((tmp_path / f"{n}.safetensors").read_bytes())) for n in ("in", "out")
    )
    assert (after["fp4"], after["fnuz"]) == (before["fp4"], before["fnuz"])
    assert npu.load("out.safetensors")["fp4"].dtype == ml_dtypes.float4_e2m1fn


def test_pytorchs_tensors_are_marked_as_such():
    npu.save("w.safetensors", {"w": needs_torch().ones(2)})
    with safetensors.safe_open("w.safetensors", "numpy") as file:
        assert file.metadata()["format"] == "pt"


def test_what_is_no_tensor_is_named():
    with pytest.raises(TypeError, match="'a' must be a tensor"):
        npu.save("a.safetensors", {"a": None})
