"""Sound files that are large in some way, or that look like another kind."""

import zipfile

import numpy as np
import pytest

import jaxnpu as npu
from tests.io.ascend_files import atb
from tests.support import assert_same_bits, labels, needs_torch, run


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_archives_directory_is_parsed_once(monkeypatch):
    np.savez("many.npz", **{f"a{number}": np.full(2, number) for number in range(50)})
    opened = []
    monkeypatch.setattr(
        zipfile, "ZipFile", lambda path, real=zipfile.ZipFile: opened.append(path) or real(path)
    )
    loaded = npu.load("many.npz")
    assert [t.tolist() for t in loaded.values()] == [[number] * 2 for number in range(50)]
    assert len(opened) == 1


@pytest.mark.parametrize(
    "start",
    [
        np.array([101, 8827, 102]).tobytes(),
        b'\x08\0\0\0\0\0\0\0{"a":{}}',
        b"\x93NUMPY\x01\x00",
        b"PK\x03\x04 /data.pkl ",
        atb(np.ones(4, np.float16), 2)[:64],
    ],
    ids=["token ids", "safetensors", "npy", "checkpoint", "atb"],
)
def test_a_shape_and_a_type_outrank_a_signature(start):
    values = np.frombuffer(start.ljust(64, b"\0"), np.int64)
    values.tofile("ids.bin")
    assert_same_bits(npu.load("ids.bin", shape=8, dtype="int64"), values)


def test_token_ids_are_raw_to_every_command():
    ids = np.array([101, 8827, 102])
    ids.tofile("ids.bin")
    np.save("ids.npy", ids)
    run("compare ids.bin ids.npy")
    assert run("inspect ids.bin --shape 3 --dtype int64 --json")["max"] == 8827


def test_a_huge_expansion_in_a_checkpoint_costs_only_that_tensor():
    torch = needs_torch()
    mask = torch.ones(1, 1, 2048, 2048, dtype=torch.bool).expand(32, 16, -1, -1)
    torch.save({"mask": mask, "b": torch.arange(3)}, "model.pt")
    with pytest.warns(UserWarning, match="'mask' is left out.*before it is expanded"):
        assert npu.load("model.pt")["b"].tolist() == [0, 1, 2]
    assert run("inspect model.pt --only b --json")["b"]["max"] == 2


def test_stored_views_of_2_to_the_40_elements():
    row = npu.tensor(np.array([np.nan, 5, -np.inf, 1], np.float32))
    windows = npu.zeros(2**21, "int8").as_strided((2**20, 2**20), (1, 1))
    npu.save("views.safetensors", {"expanded": row.expand(2**38, 4), "windows": windows, "b": labels((2, 2))})
    assert npu.load("views.safetensors")["expanded"][-1, 1].item() == 5
    facts = run("inspect views.safetensors --json")
    found = [facts["expanded"][name] for name in ("size", "min", "max", "nan_count", "inf_count")]
    assert found == [2**40, 1, 5, 2**38, 2**38]
    assert "far more than" in facts["windows"]["skipped"]
    reports = run("compare views.safetensors views.safetensors --json", 1)["tensors"]
    assert {name for name, report in reports.items() if report["passed"]} == {"b"}
    assert "left expanded as it was" in run("convert views.safetensors nz.safetensors --to NZ")
    assert npu.load("nz.safetensors")["expanded"].strides == (0, 1)


@pytest.mark.parametrize("output", ["out.safetensors", "out.npy"])
def test_nothing_is_written_that_would_not_open(output, tmp_path):
    np.save("deep.npy", np.ones((1,) * 31, np.float16))
    assert "at most 32 axes" in run(f"convert deep.npy {output} --to NZ", 2)
    assert not (tmp_path / output).exists()


@pytest.mark.parametrize("shape", [(1,) * 33, (2**30, 2**30)])
def test_nor_is_a_view_that_would_not(shape):
    with pytest.raises(ValueError, match="the view of 'v'"):
        npu.save("out.safetensors", {"v": npu.ones(1).expand(*shape)})


def test_a_long_list_of_numbers_takes_one_line():
    torch = needs_torch()
    torch.save({"w": torch.ones(2, 2), "losses": [0.5] * 2000}, "run.pt")
    torch.save({"w": torch.ones(2, 2)}, "bare.pt")
    for line in ("convert run.pt out.safetensors --to ND", "inspect run.pt", "compare run.pt bare.pt"):
        (said,) = [each for each in run(line).splitlines() if "losses" in each]
        assert "1,992 more" in said
    with pytest.warns(UserWarning, match="1,992 more$"):
        npu.load("run.pt")
