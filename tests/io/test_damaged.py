"""Seeded damage to each kind of file gives a ValueError that names the file, or tensors."""

import random
import tracemalloc

import numpy as np
import pytest

import jaxnpu as npu
from tests.io.ascend_files import atb, dump, entry, save_from_npu, with_keys, with_rebuilder
from tests.support import labels, needs_torch, nz_by_formula

X = labels((2, 17), np.float16)
NZ = nz_by_formula(X, 16)
ENTRIES = [entry(X, 2, X.shape)], [entry(NZ, 29, X.shape, origin=2)]
WRITERS = {
    "x.npy": lambda path: npu.save(path, X),
    "x.npz": lambda path: np.savez_compressed(path, a=X),
    "x.safetensors": lambda path: npu.save(path, npu.tensor(X, "NZ")),
    "x.bin": NZ.tofile,
    "x.pt": lambda path: needs_torch().save({"a": needs_torch().tensor(X), "b": X}, path),
    "keys.pt": lambda path: save_from_npu([with_keys(needs_torch().tensor(X), "FRACTAL_NZ", X.shape)], path),
    "call.pt": lambda path: save_from_npu([with_rebuilder(needs_torch().tensor(X), 29, True)], path),
    "Add.add.1.2.3": lambda path: path.write_bytes(dump(*ENTRIES)),
    "Add.old.1.2.3": lambda path: path.write_bytes(dump(*ENTRIES, inline=True)),
    "outtensor0.bin": lambda path: path.write_bytes(atb(NZ, 29, dims=(1, 2, 16, 16))),
    "x.txt": lambda path: np.savetxt(path, X, "%.3f"),
}
OPTIONS = {"x.bin": {"shape": X.shape, "dtype": "fp16", "format": "NZ"}, "outtensor0.bin": {"shape": X.shape}}
STATE_NO_LENGTH = ("x.txt", "Add.old.1.2.3")


@pytest.mark.filterwarnings("ignore:in .*test_damaged_files")
@pytest.mark.parametrize("name", WRITERS)
def test_damaged_files(name, tmp_path):
    path, rng, options = tmp_path / name, random.Random(0), OPTIONS.get(name, {})
    WRITERS[name](path)
    npu.load(path, **options)
    whole = path.read_bytes()
    for _ in range(0 if name in STATE_NO_LENGTH else 60):
        path.write_bytes(whole[: rng.randrange(len(whole))])
        with pytest.raises(ValueError, match=name):
            npu.load(path, **options)
    tracemalloc.start()
    try:
        for _ in range(200):
            damaged, reach = bytearray(whole), min(len(whole), rng.choice([128, 512, len(whole)]))
            damaged[rng.randrange(reach)] = rng.choice([0, 57, 255, rng.randrange(256)])
            path.write_bytes(damaged)
            try:
                loaded = npu.load(path, **options)
            except ValueError as error:
                assert name in str(error)
                continue
            for t in loaded.values() if isinstance(loaded, dict) else [loaded]:
                assert np.asarray(t).shape == t.shape
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "data",
    [
        dump([entry(X, storage=(2**40,))]),
        dump([entry(X, storage=(2**40,), size=2**41)]),
        dump([entry(X, storage=(2**64 - 1,))]),
        dump([entry(NZ, 29, (2**20, 2**20))]),
        dump([entry(X, storage=(2**40,))], inline=True),
        (2**31).to_bytes(8, "little") + dump([entry(X)])[8:],
        atb(X, dims=(2**40,)),
        atb(X, dims=(2**40,)).replace(b"0,68", b"0,9999999999999"),
    ],
    ids=range(8),
)
def test_ascends_headers_that_claim_more_than_the_file_holds(data, tmp_path):
    (tmp_path / "x.bin").write_bytes(data)
    with pytest.raises(ValueError, match=r"x\.bin"):
        npu.load(tmp_path / "x.bin")


def test_a_damaged_zip64_locator(tmp_path):
    needs_torch().save({"a": X}, path := tmp_path / "x.pt")
    path.write_bytes(path.read_bytes().replace(b"PK\x06\x07\0", b"PK\x06\x07\7"))
    with pytest.raises(ValueError, match=r"cannot read.*x\.pt"):
        npu.load(path)


@pytest.mark.parametrize("name", ["x.pt", "x.npy", "x.safetensors", "x.csv"])
def test_an_empty_file_and_a_pointer_are_called_that(name, tmp_path):
    for text, message in (("", "is empty"), ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull")):
        (tmp_path / name).write_text(text)
        with pytest.raises(ValueError, match=message):
            npu.load(tmp_path / name)
