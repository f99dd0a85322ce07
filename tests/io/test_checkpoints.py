"""PyTorch's files, also as torch_npu saves them, and sharded checkpoints."""

import collections
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import jaxnpu as npu
from jaxnpu.testing import assert_tensors_equal
from tests.io.ascend_files import as_parameter, channels_by_formula, save_from_npu, with_keys, with_rebuilder
from tests.support import assert_same_bits, labels, needs_torch, nz_by_formula, run

X = labels((15, 17), np.float16)


def test_the_descriptor_in_the_keys_gives_format_base_and_view(tmp_path):
    torch, image = needs_torch(), labels((2, 3, 4, 5))
    t = torch.tensor(X)
    state = collections.OrderedDict(
        w=as_parameter(with_keys(t, "FRACTAL_NZ", X.shape)),
        part=with_keys(t.T[1:], "FRACTAL_NZ", X.shape),
        nd=with_keys(torch.tensor(image), "ND", image.shape),
        tiled=with_keys(torch.tensor(image), "NC1HWC0", image.shape, "NCHW"),
    )
    state._metadata = {"": {"version": 1}}
    save_from_npu({"model": state, "cpu": [torch.tensor(image)]}, tmp_path / "x.pt")
    loaded = npu.load(tmp_path / "x.pt")
    assert [t.format.name for t in loaded.values()] == ["FRACTAL_NZ", "FRACTAL_NZ", "ND", "NC1HWC0", "NCHW"]
    part = loaded["model.part"]
    assert (part.base_sizes, part.strides, part.offset) == (X.shape, (1, 17), 1)
    assert part.data is loaded["model.w"].data
    assert_same_bits(part, X.T[1:])
    assert_same_bits(part.data, nz_by_formula(X, 16))
    assert_same_bits(loaded["model.tiled"].data, channels_by_formula(image))
    run("convert x.pt out.safetensors --to NZ --only cpu.0", cwd=tmp_path)
    left = safetensors.numpy.load_file(tmp_path / "out.safetensors")
    assert_tensors_equal([left["model.part"], left["model.tiled"]], [X.T[1:], image])


@pytest.mark.parametrize("as_enum", [False, True])
def test_torch_npus_own_rebuilder(tmp_path, as_enum):
    t = needs_torch().tensor(X)
    items = {name: with_rebuilder(part, 29, as_enum) for name, part in (("t", t.T), ("gaps", t[1:, ::2]))}
    items |= {"w": as_parameter(with_rebuilder(t, 29, as_enum)), "old": with_rebuilder(t.clone(), True)}
    save_from_npu(items, tmp_path / "x.pt")
    loaded = npu.load(tmp_path / "x.pt")
    assert_tensors_equal(loaded, {"t": X.T, "gaps": X[1:, ::2], "w": X, "old": X})
    assert [t.format.name for t in loaded.values()] == ["FRACTAL_NZ"] * 3 + ["ND"]
    assert_same_bits(loaded["w"].data, nz_by_formula(X, 16))


@pytest.mark.parametrize(("format", "base"), [("FRACTAL_X", (15, 17)), ("ND", (2**30,)), ("ND", (3,))])
def test_a_descriptor_that_does_not_fit_loses_no_value(tmp_path, format, base):
    save_from_npu({"w": with_keys(needs_torch().tensor(X), format, base)}, tmp_path / "x.pt")
    with pytest.warns(UserWarning, match=f"not its format {format}"):
        assert_tensors_equal(npu.load(tmp_path / "x.pt"), {"w": X})


@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_arrays_in_a_checkpoint(tmp_path, zipped):
    arrays = {"c": X, "f": np.asfortranarray(X), "empty": X[:0], "best": np.float64(0.5), "mask": X > 9}
    arrays |= {"bf16": X.astype(ml_dtypes.bfloat16), "fp8": X.astype(ml_dtypes.float8_e5m2)}
    odd = {"big": X.astype(">f2"), "objects": np.array([None]), "names": np.array(["a"]), "epoch": 3}
    needs_torch().save(arrays | odd, tmp_path / "x.pth", _use_new_zipfile_serialization=zipped)
    with pytest.warns(UserWarning, match="'objects' is left out.*'names', 'epoch'"):
        assert_tensors_equal(npu.load(tmp_path / "x.pth"), arrays | {"big": X})


def test_pairs_of_fp4_are_unpacked_low_half_first(tmp_path):
    torch = needs_torch()
    pairs = torch.tensor([[0x21, 0xF7], [0x43, 0x65]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    torch.save({"w": pairs}, tmp_path / "x.pt")
    assert npu.load(tmp_path / "x.pt")["w"].tolist() == [[0.5, 1, 6, -6], [1.5, 2, 3, 4]]


def test_sharded_pytorch(tmp_path):
    torch, shards = (
        needs_torch(),
        {"a": "pytorch_model-00001-of-00002.bin", "b": "pytorch_model-00002-of-00002.bin"},
    )
    for name, shard in shards.items():
        torch.save({name: torch.tensor(X)}, tmp_path / shard)
    (tmp_path / "training_args.bin").write_bytes(b"not weights")
    assert_tensors_equal(npu.load(tmp_path), {"a": X, "b": X})
    (index := tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    for path in (tmp_path, index):
        assert_tensors_equal(npu.load(path), {"a": X, "b": X})
    run("convert . out.safetensors --to ND", cwd=tmp_path)
    with safetensors.safe_open(tmp_path / "out.safetensors", "numpy") as file:
        assert file.metadata()["format"] == "pt"


def test_what_a_shard_leaves_out_is_named(tmp_path):
    torch = needs_torch()
    torch.save({"a": torch.tensor(X), "epoch": 3}, tmp_path / "pytorch_model-00001-of-00002.bin")
    torch.save({"b": torch.eye(2).to_sparse()}, tmp_path / "pytorch_model-00002-of-00002.bin")
    with pytest.warns(UserWarning, match="'b' is left out.*'epoch'"):
        assert_tensors_equal(npu.load(tmp_path), {"a": X})


def test_a_missing_shard(tmp_path):
    safetensors.numpy.save_file({"a": X}, tmp_path / "model-00001-of-00002.safetensors")
    with pytest.raises(ValueError, match="shard 2 is missing"):
        npu.load(tmp_path)
    (tmp_path / "model-00002-of-00002.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match=r"00002\.safetensors is a Git LFS pointer"):
        npu.load(tmp_path)
