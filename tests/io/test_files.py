import fractions
import json
import os
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given

import jaxnpu as npu
from jaxnpu._src.io.kinds import pytorch
from jaxnpu._src.io.kinds import safetensors as writer
from jaxnpu.testing import assert_tensors_equal, views
from tests.support import (
    DATA,
    TYPES_32,
    TYPES_64,
    assert_same_bits,
    labels,
    needs_torch,
    nz_by_formula,
    random_bits,
)

X = labels((15, 17), np.float16)


@given(t=views())
def test_descriptor_and_view_survive_and_any_reader_sees_the_storage(t, tmp_path_factory):
    path = tmp_path_factory.mktemp("save") / "权重 1.SAFETENSORS"
    npu.save(path, {"../t\n<b>": t})
    assert_tensors_equal(npu.load(path), {"../t\n<b>": t}, check_layout=True)
    assert_same_bits(safetensors.numpy.load_file(path)["../t\n<b>"], t.data)


@pytest.mark.parametrize("name", TYPES_32 + TYPES_64)
def test_every_type_keeps_its_bits(name, tmp_path):
    x = random_bits((3, 5), name)
    for suffix in ("safetensors", "npy", "bin"):
        npu.save(tmp_path / f"x.{suffix}", x)
        loaded = npu.load(tmp_path / f"x.{suffix}", shape=x.shape, dtype=name)
        t = loaded["x"] if suffix == "safetensors" else loaded
        assert_same_bits(np.asarray(npu.format_cast(t, "NZ").T), x.T)
        assert (
            (tmp_path / "x.bin").stat().st_size == t.nbytes if suffix == "bin" else not t.data.flags.writeable
        )


def test_a_loaded_64_bit_tensor_is_not_narrowed_in_silence(tmp_path):
    np.save(tmp_path / "x.npy", np.array([2**40 + 5]))
    t = npu.load(tmp_path / "x.npy")
    assert t.tolist() == npu.clone(t).tolist() == npu.resize(t, 2)[:1].tolist() == [2**40 + 5]
    assert t.bitcast("int32").tolist() == [5, 256]
    for attempt in (t.to_array, lambda: t + 1, lambda: t.at[0].set(1)):
        with pytest.raises(TypeError, match="x64"):
            attempt()


def test_version_1_keeps_opening():
    loaded = npu.load(DATA / "version1.safetensors")
    assert_same_bits(loaded["tiled"].data, nz_by_formula(labels((3, 9)), 8))
    assert_same_bits(loaded["tiled"], labels((3, 9)).T[1:])
    assert (loaded["grown"].format.name, loaded["grown"].storage_sizes) == ("NCHW", (1, 3, 1, 1))
    assert loaded["nibbles"].tolist() == [1, -2, 7]


def test_a_newer_version_is_refused_by_name(tmp_path):
    safetensors.numpy.save_file({"x": X}, tmp_path / "x.safetensors", {"jaxnpu.format_version": "2"})
    with pytest.raises(ValueError, match=r"version 2.*reads version 1"):
        npu.load(tmp_path / "x.safetensors")


@pytest.mark.parametrize(
    "lie",
    [
        {"offset": 1},
        {"base_sizes": [15, 40]},
        {"storage_sizes": [1, 2, 16, 16]},
        {"format": "ND"},
        {"dtype": "int16"},
        {"strides": [-1, 1]},
    ],
    ids=str,
)
def test_metadata_that_does_not_fit_the_data(lie, tmp_path):
    npu.save(path := tmp_path / "x.safetensors", {"x": npu.tensor(X, "NZ")})
    with safetensors.safe_open(path, "numpy") as file:
        metadata, data = file.metadata(), file.get_tensor("x")
    metadata["jaxnpu.tensors"] = json.dumps({"x": json.loads(metadata["jaxnpu.tensors"])["x"] | lie})
    safetensors.numpy.save_file({"x": data}, path, metadata)
    with pytest.raises(ValueError, match="cannot read"):
        npu.load(path)


def test_npy_as_people_save_it(tmp_path):
    bf16 = X.astype(ml_dtypes.bfloat16)
    for saved, options, expected in [
        (np.asfortranarray(X), {}, X),
        (X.astype(">f2"), {}, X),
        (np.float32(3), {}, np.float32(3)),
        (bf16, {}, bf16),
        (bf16.view(np.uint16), {"dtype": "DT_BF16"}, bf16),
        (X.astype(ml_dtypes.float8_e5m2), {"dtype": "fp8_e5m2"}, X.astype(ml_dtypes.float8_e5m2)),
        (X.reshape(1, 3, 5, 17), {"format": "NHWC"}, X.reshape(1, 3, 5, 17)),
        (X.ravel(), {"shape": "15x17"}, X),
        (nz_by_formula(X, 32), {"shape": (15, 17), "format": "NZ"}, X),
    ]:
        np.save(tmp_path / "x.npy", saved)
        assert_same_bits(npu.load(tmp_path / "x.npy", **options), expected)
    for saved, dtype in ((np.int32, "float32"), (np.uint8, "int4"), (np.float16, "bfloat16")):
        np.save(tmp_path / "x.npy", X.astype(saved))
        with pytest.raises(ValueError, match="does not convert"):
            npu.load(tmp_path / "x.npy", dtype=dtype)


def test_npz(tmp_path):
    np.savez_compressed(tmp_path / "x.npz", a=np.asfortranarray(X), note=np.array("text"))
    with pytest.warns(UserWarning, match="note"):
        assert_tensors_equal(npu.load(tmp_path / "x.npz"), {"a": X})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MatMul.fc.1.2.3.output.0.15_17.float16.FRACTAL_NZ.bin", {}),
        ("op.input.1.2_1_16_16.float16.FRACTAL_NZ.BIN", {"shape": (15, 17)}),
        ("op.input.1.3_3.int8.NCHW.bin", {"shape": "[15, 17]", "dtype": "half", "format": 29}),
        ("op.output.0.FRACTAL_NZ.npy", {"shape": (15, 17)}),
    ],
)
def test_msprobes_names(name, options, tmp_path):
    with (tmp_path / name).open("wb") as file:
        np.save(file, nz_by_formula(X, 16)) if name.endswith("npy") else nz_by_formula(X, 16).tofile(file)
    assert_same_bits(npu.load(tmp_path / name, **options), X)


def test_a_name_that_gives_the_tiles_gives_their_c0_but_no_shape(tmp_path):
    x, path = labels((16, 32)), tmp_path / "op.output.0.4_1_16_8.float32.FRACTAL_NZ.bin"
    nz_by_formula(x, 8).tofile(path)
    assert_same_bits(npu.load(path, shape=x.shape), x)
    with pytest.raises(ValueError, match="logical shape"):
        npu.load(path)


def test_a_file_of_the_wrong_length(tmp_path):
    nz_by_formula(X, 16).tofile(tmp_path / "x.bin")
    with pytest.raises(ValueError, match=r"1024 bytes.*needs 510.*FRACTAL_NZ"):
        npu.load(tmp_path / "x.bin", shape=X.shape, dtype="fp16")
    with pytest.raises(ValueError, match=r"needs 512.*as wide as float32"):
        npu.load(tmp_path / "x.bin", shape=(16, 16), dtype="fp16")


def test_sharded_folders(tmp_path):
    for name in "ab":
        safetensors.numpy.save_file({name: X}, tmp_path / f"{name}.safetensors")
    assert_tensors_equal(npu.load(tmp_path), {"a": X, "b": X})
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"b": "b.safetensors"}}), "utf-8-sig")
    assert list(npu.load(tmp_path)) == list(npu.load(index)) == ["b"]
    for weights, message in [
        ({"b": f"../{tmp_path.name}/b.safetensors"}, "not in"),
        ({"c": "b.safetensors"}, "no shard"),
    ]:
        index.write_text(json.dumps({"weight_map": weights}))
        with pytest.raises(ValueError, match=message):
            npu.load(tmp_path)


def test_pytorchs_files(tmp_path):
    torch = needs_torch()
    weights = {"model": {"w": torch.tensor(X).T, "b": torch.ones(2, dtype=torch.bfloat16)}}
    expected = {"model.w": X.T, "model.b": np.ones(2, ml_dtypes.bfloat16)}
    for name, zipped in (("a.pt", True), ("b.pth", False), ("pytorch_model.bin", True), ("old.bin", False)):
        torch.save(weights, tmp_path / name, _use_new_zipfile_serialization=zipped)
        assert_tensors_equal(npu.load(tmp_path / name), expected)
    import safetensors.torch

    safetensors.torch.save_file({"w": torch.tensor(X).to(torch.float8_e4m3fn)}, tmp_path / "w.safetensors")
    assert_same_bits(npu.load(tmp_path / "w.safetensors")["w"], X.astype(ml_dtypes.float8_e4m3fn))


def test_a_large_checkpoint_is_mapped_anew_and_keeps_its_values(tmp_path, monkeypatch):
    torch, loads = needs_torch(), []
    weights = {name: X + at for at, name in enumerate("abcde")}
    torch.save({name: torch.tensor(x) for name, x in weights.items()}, tmp_path / "x.pt")
    monkeypatch.setattr(pytorch, "_REMAP_AFTER", X.nbytes + 1)
    monkeypatch.setattr(torch, "load", lambda *a, load=torch.load, **k: loads.append(a) or load(*a, **k))
    assert_tensors_equal(npu.load(tmp_path / "x.pt"), weights)
    assert len(loads) == 3


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (path := tmp_path / "x.npy").touch()
    path.chmod(0o660)
    npu.save(path, X)
    assert path.stat().st_mode & 0o777 == 0o660


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    np.save(tmp_path / "x.npy", np.array([Trap()]))
    np.savez(tmp_path / "x.npz", a=np.array([Trap()]))
    needs_torch().save({"a": Trap(), "b": fractions.Fraction(1)}, tmp_path / "x.pt")
    for name in ("x.npy", "x.npz", "x.pt"):
        with pytest.raises(ValueError, match="never"):
            npu.load(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_headers_that_claim_more_than_the_file_holds(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
        )
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "a.npy")
    header = json.dumps({"a": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    (tmp_path / "x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    (tmp_path / "y.safetensors").write_bytes((2**60).to_bytes(8, "little") + header)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"cannot read.*{path.name}"):
            npu.load(path)


def test_a_header_is_used_whatever_the_name(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "x.npz", x=X)
    npu.save(tmp_path / "x.safetensors", X)
    for suffix in ("npy", "npz", "safetensors"):
        loaded = npu.load((tmp_path / f"x.{suffix}").rename(tmp_path / "n.bin"), shape=X.shape)
        assert_same_bits(loaded if suffix == "npy" else loaded["x"], X)
    np.save(tmp_path / "x.npy", X.astype(ml_dtypes.float8_e5m2))
    with pytest.raises(ValueError, match="it is float8_e5m2, not float8_e4m3fn"):
        npu.load(tmp_path / "x.npy", dtype="float8_e4m3fn")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    npu.save(path := tmp_path / "x.safetensors", {"x": X})
    before = path.read_bytes()

    def interrupt(file, data):
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "write_raw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        npu.save(path, {"y": X})
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_refusals(tmp_path):
    for name, tensors, message in [
        ("x.txt", X, "extension"),
        ("x.npy", {"a": X, "b": X}, "one tensor"),
        ("x.bin", npu.tensor(X).T, "view"),
        ("x.safetensors", {"__metadata__": X}, "rename"),
        ("x.safetensors", {1: X}, "names"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            npu.save(tmp_path / name, tensors)
    assert not list(tmp_path.iterdir())
    (dump := tmp_path / "MatMul.fc1.12.3.1700000000123456").write_bytes(b"\0" * 64)
    with pytest.raises(ValueError, match="msaccucmp"):
        npu.load(dump)
    X.tofile(tmp_path / "x.bin")
    with pytest.raises(ValueError, match="no torch_npu tensor"):
        npu.load(tmp_path / "x.bin", shape=(3, 5, 17, 1), dtype="fp16", format="HWCN")
