"""End to end, through the installed command."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxnpu as npu
from tests.support import assert_same_bits, labels, nz_by_formula, random_bits, run

X = np.random.default_rng(0).standard_normal((15, 17)).astype(np.float16)


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_golden(tmp_path, monkeypatch):
    (folder := tmp_path / "算子 输出").mkdir()
    monkeypatch.chdir(folder)
    np.save("golden.npy", X)
    nz_by_formula(X, 16).tofile("nz.bin")


def test_demo():
    output = run("demo")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 5
    for fact in (
        "(18, 16)",
        "(6, 3, 16)",
        "305,327,036",
        "whole: True",
        "NCDHW as (25,)",
        "15 values",
        "(1, 32)",
    ):
        assert fact in output


def test_the_quick_commands_import_no_large_library():
    for line, barred in [
        ("--help", "jax|torch|ml_dtypes|matplotlib"),
        ("explain 4x4 bf16 NZ --byte 34", "jax|torch|ml_dtypes|matplotlib"),
        ("convert golden.npy out.safetensors --to NZ", "jax|torch"),
        ("inspect out.safetensors", "jax|torch"),
        ("compare out.safetensors golden.npy", "jax|torch"),
    ]:
        command = [sys.executable, "-X", "importtime", "-m", "jaxnpu", *line.split()]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert re.search(r"\| +numpy$", imports, re.MULTILINE)
        assert not re.search(rf"\| +({barred})$", imports, re.MULTILINE)


def test_explain():
    facts = run("explain 15x17 float16 NZ --index 3,16 --json --plot layout.PNG")
    assert (facts["storage_sizes"], facts["nbytes"], facts["position"]) == ([2, 1, 16, 16], 1024, 304)
    assert (facts["padding_share"], facts["padded_shape"]) == (1 - 255 / 512, [16, 32])
    assert Path("layout.PNG").read_bytes().startswith(b"\x89PNG")
    assert run("explain 32,1,1,3 DT_FLOAT16 fractal_z --groups 32 --json")["storage_sizes"] == [6, 1, 16, 16]
    assert run("explain 16x128 int4 NZ --json")["nbytes"] == 1024


def test_explain_tells_which_element_is_at_a_byte():
    by_index = run("explain 15x17 float16 NZ --index 3,16 --json")
    for byte in ("608", "609", "0x260", "0608"):
        assert run(f"explain 15x17 float16 NZ --byte {byte} --json") == by_index
    assert run("explain 15x17 float16 NZ --byte 610 --json")["index"] is None
    assert re.search(r"\nindex +none: this is padding", run("explain 15x17 float16 NZ --byte 610"))
    # The second group's input channel is the second of its tile's row, and the first is the other group's.
    assert run("explain 2,1,1,1 int8 FRACTAL_Z --groups 2 --byte 33 --json")["index"] == [1, 0, 0, 0]
    assert run("explain 2,1,1,1 int8 FRACTAL_Z --groups 2 --byte 32 --json")["index"] is None
    for bad, message in [
        ("1024", "1024 bytes"),
        ("-1", "outside"),
        ("1.5", "whole"),
        ("0 --index 0,0", "one of"),
    ]:
        assert message in run(f"explain 15x17 float16 NZ --byte {bad}", 2)


@pytest.mark.parametrize(("format", "byte"), [("ND", 1), ("ND", 4), ("NZ", 32), ("NZ", 33), ("NZ", 34)])
def test_explain_names_both_halves_of_a_byte_as_a_file_holds_them(format, byte):
    values = labels((3, 3), np.uint8)
    npu.save("four.bin", npu.tensor(values, format, dtype="uint4"))
    high, low = divmod(Path("four.bin").read_bytes()[byte], 16)
    facts = run(f"explain 3x3 uint4 {format} --byte {byte} --json")
    named = [facts["index"], facts["high_half_index"]]
    assert [0 if index is None else values[tuple(index)] for index in named] == [low, high]


def test_sglang_21209_an_unaligned_weight_is_announced():
    assert re.search(r"\(23, 2, 16, 16\)(?s:.*)stay ND", run("explain 32x360 fp16 NZ"))
    assert "stay ND" not in run("explain 32x352 fp16 NZ")


def test_convert_one_tensor():
    run("convert golden.npy out.BIN --to nz")
    assert Path("out.BIN").read_bytes() == Path("nz.bin").read_bytes()
    run("convert nz.bin back.npy --from NZ --to ND --shape 15_17 --dtype half")
    assert_same_bits(np.load("back.npy"), X)
    x = random_bits((16, 32), "float32")
    nz_by_formula(x, 8).tofile("c8.bin")
    assert "c0" in run("convert c8.bin x.npy --from NZ --to ND --shape 16x32 --dtype fp32", 2)
    run("convert c8.bin c8.npy --from NZ --to ND --shape 16x32 --dtype fp32 --c0 8")
    run("convert c8.bin c16.npy --from NZ --from-c0 8 --to NZ --c0 16 --shape 16x32 --dtype fp32")
    assert_same_bits(np.load("c8.npy"), x)
    assert_same_bits(np.load("c16.npy"), nz_by_formula(x, 16))


def test_convert_with_axes_and_groups():
    x = labels((6, 2, 1, 3), np.int64) << 40
    np.save("hwcn.npy", x.transpose(2, 3, 1, 0))
    run("convert hwcn.npy z.safetensors --to FRACTAL_Z --axes HWCN --groups 2")
    expected = npu.to_physical(x, "FRACTAL_Z", groups=2)
    assert_same_bits(safetensors.numpy.load_file("z.safetensors")["hwcn"], expected)
    run("convert z.safetensors nchw.npy --to NCHW")
    expected.tofile("z.bin")
    run("convert z.bin again.npy --from FRACTAL_Z --groups 2 --to ND --shape 6,2,1,3 --dtype int64")
    x.transpose(0, 2, 3, 1).tofile("op.input.0.6_1_3_2.int64.NHWC.bin")
    run("convert op.input.0.6_1_3_2.int64.NHWC.bin named.npy --to NCHW")
    run("convert op.input.0.6_1_3_2.int64.NHWC.bin told.npy --to NCHW --axes NCHW")
    run("convert told.npy nhwc.npy --from NCHW --to NHWC")
    assert_same_bits(np.load("nhwc.npy"), x.transpose(0, 2, 3, 1))
    for name in ("nchw.npy", "again.npy", "named.npy", "told.npy"):
        assert_same_bits(np.load(name), x)


def test_convert_a_checkpoint():
    tensors = {"a.weight": X, "a.bias": X[0], "b.weight": X.astype(np.float64), "\x1b[31m../c": X}
    safetensors.numpy.save_file(tensors, "in.safetensors", {"format": "pt"})
    output = run("convert in.safetensors out.safetensors --to NZ --only a.* --only *.weight")
    assert re.search(r"left a\.bias as it was: .*two axes", output)
    assert "left \\x1b[31m../c as it was: it matches no pattern" in output
    assert "\x1b" not in output + run("inspect out.safetensors")
    with safetensors.safe_open("out.safetensors", "numpy") as file:
        assert file.metadata()["format"] == "pt"
        assert_same_bits(file.get_tensor("b.weight"), nz_by_formula(X.astype(np.float64), 16))
    assert run("compare out.safetensors in.safetensors --criterion exact --json")["passed"]
    run("convert out.safetensors out.safetensors --to ND")
    npu.testing.assert_tensors_equal(safetensors.numpy.load_file("out.safetensors"), tensors)
    run("convert in.safetensors bias.bin --to ND --only a.bias")
    assert Path("bias.bin").read_bytes() == X[0].tobytes()
    npu.save("fewer.safetensors", {"a.bias": X[0]})
    assert "only the expected side" in run("compare fewer.safetensors in.safetensors", 1)


def test_torch_npu_9511_saved_formats_open_in_a_new_process():
    x = labels((64, 3, 7, 7))
    npu.save("all.safetensors", {str(id): npu.format_cast(npu.tensor(x), id) for id in (0, 1, 2, 3, 4, 29)})
    npu.save("plain.safetensors", dict.fromkeys(("0", "1", "2", "3", "4", "29"), x))
    facts = run("inspect all.safetensors --json")
    assert all(npu.Format[each["format"]] == int(id) for id, each in facts.items())
    run("compare all.safetensors plain.safetensors --criterion exact")


def test_inspect():
    line = "inspect nz.bin --shape 15x17 --dtype fp16 --format NZ --json"
    facts = run(line)
    assert (facts["min"], facts["max"], facts["nan_count"], facts["padding_clean"]) == (
        X.min(),
        X.max(),
        0,
        True,
    )
    dirty = nz_by_formula(np.where(X > 1, np.float16(np.nan), X), 16)
    dirty[-1, -1, -1, -1] = -0.0
    dirty.tofile("nz.bin")
    facts = run(line)
    assert (facts["max"], facts["nan_count"], facts["padding_clean"]) == (
        X[X <= 1].max(),
        (X > 1).sum(),
        False,
    )


def test_compare():
    X.tofile("nd.bin")
    run("compare nd.bin golden.npy")
    run("compare nz.bin golden.npy --format NZ")
    run("compare golden.npy nz.bin --format NZ")
    run("compare nz.bin nz.bin --format NZ --shape 15x17 --dtype fp16")
    run("compare nz.bin nd.bin --actual-format NZ --shape 15x17 --dtype fp16")
    assert "this is FRACTAL_NZ with C0 = 16, read as ND" in run(
        "compare nz.bin golden.npy --plot none.png", 1
    )
    (X + (np.arange(15) == 4)[:, None]).astype(np.float16).tofile("nd.bin")
    report = run("compare nd.bin golden.npy --json --plot errors.svg", 1)
    assert not report["passed"]
    assert report["diagnosis"].endswith("plus 1; 17 of the 17 mismatches lie in row 4")
    assert "<svg" in Path("errors.svg").read_text()
    X[1:].tofile("short.bin")
    assert re.search(r"476 bytes.*needs 510.*\(14, 17\)", run("compare short.bin golden.npy", 2))


def test_random():
    output = run(
        "random exponential 81989,7,76,1,1,2,1,7 --seed 42 --offset 80 --rate 0.001 --window 0,0,0,0,0,0,0,:1"
    )
    assert re.search(r"355\.47(?s:.*)from 305327036; grid 624.*5736\nnext offset: 7728", output)
    run("random normal 3x5 --seed 7 --device threefry --out x.npy --plot plan.png")
    assert_same_bits(np.load("x.npy"), jax.random.normal(jax.random.key(7), (3, 5)))
    assert "[ 5841253890697742286," in run(
        f"random randint 64 --seed 3 --dtype int64 --low {-(2**63)} --high {2**63 - 1}"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain 15x float16 NZ", "shape"),
        ("explain 15x17 float12 NZ", "float12"),
        ("explain 15x17 float16 NZ --index 15,0", "no element"),
        ("explain 15x17 float16 NZ --plot x.unknown", "unknown"),
        ("explain 1,024x4,096 fp16 NZ", "thousands"),
        ("explain 4x4 fp16 NZ --c0 1000000", "16384"),
        ("explain 4x4x1x1 fp16 FRACTAL_Z:2 --groups 4", "has 2 groups"),
        ("random uniform 16777216x16777216 --seed 0 --window 0,0", "2**44"),
        ("compare golden.npy golden.npy --rtol -1", "at least 0"),
        ("explain 15x17", "Missing argument"),
        ("inspect missing.npy", "no file"),
        ("inspect nz.bin", "--shape"),
        ("inspect .", "no .safetensors"),
        ("convert golden.npy golden.npy --to 6HD", "NCDHW"),
        ("convert golden.npy nowhere/x.npy --to NZ", "no folder"),
        ("convert golden.npy x.npy --to ND --c0 8", "no blocks"),
        ("convert golden.npy x.npy --to NZ --only w", "matches no tensor"),
        ("compare nz.bin nz.bin", "--shape"),
        ("compare golden.npy golden.npy --criterion near", "criteria"),
        ("random uniform 4 --seed 0 --device 910A", "not known"),
        ("random uniform 4 --seed 0 --std 2", "--low"),
        ("random uniform 1000000x1000000 --seed 0", "--window"),
    ],
)
def test_bad_input(line, message):
    assert message in run(line, 2)
    assert sorted(path.name for path in Path().iterdir()) == ["golden.npy", "nz.bin"]
    assert_same_bits(np.load("golden.npy"), X)


@pytest.mark.real_data
def test_minilm_there_and_back():
    from huggingface_hub import hf_hub_download

    Path("in.safetensors").symlink_to(
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    )
    run("convert in.safetensors nz.safetensors --to FRACTAL_NZ")
    run("convert nz.safetensors back.safetensors --to ND")
    original, tiled, back = (
        safetensors.numpy.load_file(f"{name}.safetensors") for name in ("in", "nz", "back")
    )
    assert len(original) > 100
    assert original.keys() == back.keys()
    for name, x in original.items():
        assert_same_bits(tiled[name], nz_by_formula(x, 16) if x.ndim > 1 else x)
        assert_same_bits(back[name], x)
