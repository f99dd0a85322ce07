"""What the commands say, and their exit status, on files that are not simple."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from tests.io.ascend_files import atb, channels_by_formula, dump, entry
from tests.support import assert_same_bits, labels, needs_torch, nz_by_formula, run

X = np.random.default_rng(0).standard_normal((15, 17)).astype(np.float16)
NZ = nz_by_formula(X, 16)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("golden.npy", X)


def test_a_tensor_that_cannot_be_read_is_named_and_cannot_pass():
    for name, value in (("a", 1), ("b", 2)):
        np.savez(name, x=X, w=np.full(3, value, ml_dtypes.float8_e4m3fn))
    assert "w: FAILED" in run("compare a.npz b.npz", 1)
    assert "not compared" in run("compare a.npz a.npz --only w --json", 1)["tensors"]["w"]["diagnosis"]
    assert "w: FAILED" in run("compare a.npz golden.npy", 1)
    run("compare a.npz b.npz --only x")
    assert "w: not shown" in run("inspect a.npz")
    assert "--dtype" in run("inspect a.npz --json")["w"]["skipped"]
    assert "left out w" in run("convert a.npz out.safetensors --to ND")
    assert "--dtype" in run("convert a.npz out.npy --to ND --only w", 2)


def test_sparse_tensors_and_other_items():
    torch = needs_torch()
    torch.save({"x": torch.ones(2), "w": torch.eye(2).to_sparse(), "epoch": 3, "loss": np.nan}, "a.pt")
    torch.save({"x": torch.ones(2), "w": -torch.eye(2).to_sparse(), "epoch": 4, "loss": np.nan}, "b.pt")
    reports = run("compare a.pt b.pt --json", 1)["tensors"]
    assert {name: report["passed"] for name, report in reports.items()} == {
        "x": True,
        "w": False,
        "epoch": False,
    }


def test_the_picture_of_a_checkpoint_shows_the_first_tensor_that_failed():
    np.savez("actual", a=X, b=np.triu(X), c=np.tril(X))
    np.savez("expected", a=X, b=X, c=X)
    run("compare actual.npz expected.npz --plot all.png", 1)
    for name, is_shown in (("b", True), ("c", False)):
        run(f"compare actual.npz expected.npz --only {name} --plot one.png", 1)
        assert (Path("one.png").read_bytes() == Path("all.png").read_bytes()) == is_shown


def test_only_prefers_a_name_to_a_pattern():
    npu.save("x.safetensors", {"w[0]": X, "w0": X})
    assert list(run("inspect x.safetensors --only w[0] --json")) == ["w[0]"]
    assert "wildcards" in run("inspect x.safetensors --only w[1]", 2)


def test_sides_that_learn_their_shape():
    Path("outtensor0.bin").write_bytes(atb(NZ, 29, dims=(1, 2, 16, 16)))
    Path("Add.a.1.2.3").write_bytes(dump([entry(X)], [entry(NZ, 29)]))
    NZ.tofile("x.output.0.512.float16.FRACTAL_NZ.bin")
    X.tofile("x.output.0.255.float16.NHWC.bin")
    np.savetxt("table.txt", X)
    np.savetxt("column.csv", X.ravel())
    for name in ("outtensor0.bin", *map(str, Path().glob("x.*")), "table.txt", "column.csv"):
        run(f"compare {name} golden.npy --criterion exact")
        run(f"compare table.txt {name} --criterion exact")
    run("compare golden.npy Add.a.1.2.3 --only output.0")
    run("compare Add.a.1.2.3 Add.a.1.2.3 --shape 15x17")
    assert "output.0: FAILED" in run("compare Add.a.1.2.3 Add.a.1.2.3", 1)
    assert "--shape" in run("compare x.output.0.512.float16.FRACTAL_NZ.bin column.csv", 2)
    X.tofile("plain.bin")
    assert "--dtype" in run("compare plain.bin table.txt", 2)
    run("compare plain.bin table.txt --dtype fp16")
    np.savetxt("transposed.txt", X.T)
    assert "transpose" in run("compare transposed.txt golden.npy", 1)


def test_raw_files_of_two_types():
    X.tofile("half.bin")
    X.astype(np.float32).tofile("single.bin")
    NZ.tofile("tiles.bin")
    run("compare half.bin single.bin --actual-dtype fp16 --expected-dtype fp32 --shape 15x17")
    run("compare tiles.bin single.bin --dtype fp32 --actual-dtype fp16 --actual-format NZ --shape 15x17")
    run("compare single.bin golden.npy --actual-dtype fp32")
    run("compare golden.npy single.bin --expected-dtype fp32")
    assert "not float32" in run("compare half.bin golden.npy --expected-dtype fp32", 2)
    assert "not supported" in run("compare half.bin golden.npy --actual-dtype fp17", 2)


def test_raw_files_of_equal_length_need_no_shape():
    X.tofile("half.bin")
    (2 * X).astype(np.float32).tofile("twice.bin")
    report = run("compare twice.bin half.bin --actual-dtype fp32 --expected-dtype fp16 --json", 1)
    assert (report["shape"], report["diagnosis_kind"]) == ([X.size], "scale")
    run("compare half.bin half.bin --dtype fp16")
    run("compare half.bin half.bin --expected-dtype fp16")
    assert "holds 510 values of float16" in run("compare twice.bin half.bin --dtype fp16", 2)
    assert "no whole number of float32" in run("compare twice.bin half.bin --dtype fp32", 2)
    assert "--dtype" in run("compare half.bin half.bin", 2)
    assert "--shape" in run("compare half.bin half.bin --dtype fp16 --format NZ", 2)


def test_the_axes_of_a_dump():
    x = labels((1, 3, 3, 3), np.float16)
    Path("dump").write_bytes(dump([entry(channels_by_formula(x), 3, x.shape)]))
    assert "--axes" in run("inspect dump", 2)
    run("convert dump last.npy --to ND --axes NHWC")
    assert_same_bits(np.load("last.npy"), x.transpose(0, 2, 3, 1))
    run("compare last.npy dump --axes NHWC")


def test_grouped_spellings():
    np.save("w.npy", w := labels((32, 1, 1, 3), np.float16))
    run("convert w.npy z.bin --to FRACTAL_Z:32")
    assert Path("z.bin").read_bytes() == npu.to_physical(w, "FRACTAL_Z", groups=32).tobytes()
    run("compare z.bin w.npy --actual-format 0x05002004")
    run("compare z.bin w.npy --format FRACTAL_Z:32")
    run("convert z.bin back.npy --from FRACTAL_Z:32 --to ND --shape 32,1,1,3 --dtype fp16")
    assert_same_bits(np.load("back.npy"), w)


def test_tolerances_and_a_wrong_pitch():
    np.save("near.npy", X + np.float16(0.01))
    run("compare near.npy golden.npy", 1)
    run("compare near.npy golden.npy --atol 0.02")
    run("compare near.npy golden.npy --atol 0.001 --rtol 0.001", 1)
    np.pad(X, ((0, 0), (0, 15))).tofile("padded.bin")
    assert "rows are 32 elements apart" in run("compare padded.bin golden.npy", 1)


def test_vllm_ascend_10014_convert_notes_padded_tiles():
    np.save("row.npy", np.ones((1, 2048), np.float16))
    np.save("whole.npy", np.ones((16, 32), np.float16))
    assert "may reject" in run("convert row.npy out.npy --to NZ")
    assert "may reject" not in run("convert whole.npy out.npy --to NZ")


@pytest.mark.parametrize("fault", ["None + 1", "[][0]", "{}[0]"])
def test_an_internal_error_is_no_bad_input(fault):
    code = (
        f"from jaxnpu._src.cli import describe, main; describe.layout_facts = lambda *_: {fault}; main.main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, "inspect", "golden.npy"], capture_output=True, text=True
    )
    assert (result.returncode, "Traceback" in result.stderr) == (3, True)
