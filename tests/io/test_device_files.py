"""Operator dumps, ATB's files and msprobe's converted files."""

import ml_dtypes
import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu.testing import assert_tensors_equal
from tests.io.ascend_files import atb, channels_by_formula, dump, entry
from tests.support import assert_same_bits, labels, nz_by_formula, random_bits

X = labels((15, 17), np.float16)
NZ = nz_by_formula(X, 16)


@pytest.fixture
def load(tmp_path):
    def load(data, name="1234567", **options):
        (tmp_path / name).write_bytes(data)
        return npu.load(tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    "options", [{}, {"packed": False}, {"inline": True}, {"workspace": b"w" * 9}], ids=str
)
def test_a_dump_is_known_by_its_content(load, options):
    x, scalar = labels((16, 24)), np.array(7)
    inputs = [entry(X, 2, X.shape, spare=2), entry(scalar, 0, storage=None), entry(X[:0])]
    outputs = [entry(NZ, 29, X.shape, spare=32), entry(nz_by_formula(x, 8), 0x0400001D, x.shape)]
    for name in ("1234567", "Add.add.1.2.1700000000", "x.bin"):
        loaded = load(dump(inputs, outputs, **options), name)
        assert_tensors_equal(
            loaded, {"input.0": X, "input.1": scalar, "input.2": X[:0], "output.0": X, "output.1": x}
        )
    assert_same_bits(loaded["output.0"].data, NZ)
    assert loaded["output.1"].storage_sizes == (3, 1, 16, 8)


@pytest.mark.parametrize(
    ("name", "dump_id", "acl_id"),
    [
        *[("float32", 1, 0), ("float16", 2, 1), ("int8", 3, 2), ("uint8", 4, 4), ("int16", 5, 6)],
        *[("uint16", 6, 7), ("int32", 7, 3), ("int64", 8, 9), ("uint32", 9, 8), ("uint64", 10, 10)],
        *[("bool", 11, 12), ("float64", 12, 11), ("complex64", 16, 16), ("complex128", 17, 17)],
        *[("bfloat16", 27, 27), ("int4", 28, 29), ("float8_e5m2", 34, 35), ("float8_e4m3fn", 35, 36)],
        *[("float8_e8m0fnu", 36, 37), ("float4_e2m1fn", 39, 40)],
    ],
)
def test_the_two_numberings_of_types(load, name, dump_id, acl_id):
    x = random_bits((3, 4), name)
    raw = x.view(np.uint8)
    raw = raw[:, ::2] | raw[:, 1::2] << 4 if name in ("int4", "float4_e2m1fn") else raw
    assert_same_bits(load(dump([entry(raw, dtype=dump_id, storage=x.shape)]))["input.0"], x)
    assert_same_bits(load(atb(raw, dtype=acl_id, dims=x.shape)), x)


def test_axes_come_from_the_sizes_the_header_or_the_caller(load):
    x, cube = labels((2, 3, 4, 5), np.float16), labels((1, 3, 3, 3), np.float16)
    last, cube_last = x.transpose(0, 2, 3, 1), cube.transpose(0, 2, 3, 1)
    for values, stored in ((x, x), (last, x), (x[0, :, 0, 0], x[:1, :, :1, :1])):
        t = load(dump([entry(channels_by_formula(stored), 3, values.shape)]))["input.0"]
        assert_same_bits(t, values)
        assert_same_bits(t.data, channels_by_formula(stored))
    for origin, values in ((0, cube), (1, cube_last)):
        tiled = entry(channels_by_formula(cube), 3, cube.shape, origin=origin)
        assert_same_bits(load(dump([], [tiled]))["output.0"], values)
    with pytest.raises(ValueError, match="NCHW and NHWC fit with different results; pass axes"):
        load(dump([tiled]))
    both = load(dump([tiled, entry(X, 0), entry(NZ, 29, X.shape)]), axes="nhwc")
    assert_tensors_equal(both, {"input.0": cube_last, "input.1": X, "input.2": X})
    assert load(dump([entry(last, 1)]))["input.0"].format == npu.Format.NHWC
    with pytest.warns(UserWarning, match="plain format"):
        assert_same_bits(load(dump([entry(last, 1, x.shape)]))["input.0"], x)


@pytest.mark.parametrize("spelt", [{"format": 4, "groups": 20}, {"format": 0x05001404}], ids=str)
def test_a_depthwise_weight(load, spelt):
    w, tiles = labels((20, 1, 1, 3), np.float16), np.zeros((6, 1, 16, 16), np.float16)
    for n, k in np.ndindex(20, 3):
        tiles[n // 16 * 3 + k, 0, n % 16, n % 16] = w[n, 0, 0, k]
    with pytest.warns(UserWarning, match="20 groups"):
        assert_same_bits(load(dump([entry(tiles, logical=w.shape, **spelt)]), axes="NCHW")["input.0"], w)
    for format in ("FRACTAL_Z:20", 0x05001404, "0x1404", str(0x05001404)):
        assert_same_bits(npu.to_physical(w, format), tiles)
        with pytest.warns(UserWarning, match="20 groups"):
            assert_same_bits(load(tiles.tobytes(), "w.bin", shape=w.shape, dtype="fp16", format=format), w)
        with pytest.raises(ValueError, match="20 groups"):
            npu.tensor(w, format)


def test_a_packed_format_carries_its_c0():
    assert npu.ones((16, 16), format=0x0400001D).storage_sizes == (2, 1, 16, 8)
    assert npu.format_cast(npu.ones((2, 2, 2, 2)), "FRACTAL_Z:1").format == npu.Format.FRACTAL_Z
    for format, options in ((0x0400001D, {"c0": 16}), ("NZ:2", {}), (0x15000004, {}), ("FRACTAL_Z:", {})):
        with pytest.raises(ValueError, match="format"):
            npu.storage_sizes((2, 2, 2, 2), format, "float32", **options)


def test_what_a_dump_leaves_open_is_named(load):
    data = dump([entry(X), entry(X, 38)], [entry(NZ, 29)])
    with pytest.warns(UserWarning, match="input.1.*FRACTAL_ZN_LSTM.*output.0.*pass shape"):
        assert list(load(data)) == ["input.0"]
    with pytest.warns(UserWarning, match="input.1"):
        assert_tensors_equal(load(data, shape=X.shape), {"input.0": X, "output.0": X})
    with pytest.raises(ValueError, match="pass shape"):
        load(dump([entry(NZ, 29)]))
    with pytest.raises(ValueError, match="the file itself says"):
        load(dump([entry(NZ, 29, X.shape)]), shape=(16, 17))


def test_an_exception_dump_writes_its_bare_arguments_last(load):
    a, b, c = (labels((n,), np.uint8) + n for n in (3, 4, 5))
    inputs = [entry(a, dtype=0, kind=2), entry(b, dtype=0, storage=None, kind=1)]
    with pytest.warns(UserWarning, match="read as bytes"):
        loaded = load(dump(inputs, [entry(c, dtype=0, storage=(9, 9))], workspace=b"ww"))
    assert_tensors_equal(loaded, {"input.0": a, "input.1": b, "output.0": c})


def test_msprobes_own_dump_has_a_json_header_and_no_size(load):
    header = b'{"version": "2.0", "output": [{"data_type": 2, "format": 40, "shape": {"dim": [15, 17]}}]}'
    assert_tensors_equal(load(len(header).to_bytes(8, "little") + header + X.tobytes()), {"output.0": X})


def test_atb(load):
    assert_same_bits(load(atb(X), "intensor0.bin"), X)
    for dims in ((1, 2, 16, 16), (2, 1, 16, 16)):
        assert_same_bits(load(atb(NZ, 29, dims=dims), shape=X.shape).data, NZ)
    x = labels((2, 20, 5), np.float16)
    assert_same_bits(load(atb(nz_by_formula(x, 16), 29, dims=(2, 1, 32, 16)), shape=x.shape), x)
    for data, options, message in [
        (atb(NZ, 29, dims=(1, 2, 16, 16)), {}, "pass shape"),
        (atb(NZ, 29, dims=(1, 2, 16, 16)), {"shape": (40, 15)}, "does not store"),
        (atb(X), {"format": "NZ"}, "the file itself says"),
        (atb(X), {"dtype": "bf16"}, "does not convert"),
        (b"$Version=1.0\nformat=2\ndtype=1\ndims=2\ndata=0/intensor1.bin\n$End=1\n", {}, "0/intensor1.bin"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(data, **options)


def test_atbs_data_starts_at_the_offset_in_its_header(load):
    header = b"$Version=1.0\nformat=2\ndtype=1\ndims=15,17\n$Object.data=6,510\n$End=1\n"
    assert_same_bits(load(header + b"before" + X.tobytes()), X)
    with pytest.raises(ValueError, match="510 bytes at 6"):
        load(header + X.tobytes())


def test_one_number_in_msprobes_name_is_a_count(load):
    x = labels((2, 3, 4, 5), np.float16)
    tiles, name = channels_by_formula(x), "x.output.0.640.float16.NC1HWC0.bin"
    with pytest.raises(ValueError, match="logical shape"):
        load(tiles.tobytes(), name)
    assert_same_bits(load(tiles.tobytes(), name, shape=x.shape), x)
    for format in ("ND", "NCHW", "NHWC", "NCL"):
        name = f"x.output.0.120.float16.{format}.bin"
        for shape in (None, (6, 20), x.shape):
            assert_same_bits(load(x.tobytes(), name, shape=shape), x.reshape(shape or -1))
    assert_same_bits(load(X.tobytes(), "x.input.0.15_17.float16.NHWC.bin"), X)


@pytest.mark.parametrize(("name", "wide", "c0"), [("bfloat16", "f4", 16), ("float8_e4m3fn", "f8", 32)])
def test_msprobe_widens_what_numpy_lacks(load, name, wide, c0):
    x = X.astype(getattr(ml_dtypes, name))
    tiles, file = nz_by_formula(x, c0), f"x.input.0.512.{name}.FRACTAL_NZ.bin"
    for data in (tiles.astype(wide), tiles):
        assert_same_bits(load(data.tobytes(), file, shape=x.shape), x)
    with pytest.raises(ValueError, match=f"values that {name} cannot"):
        load((tiles.astype(wide) / 7).tobytes(), file, shape=x.shape)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("15_17.float16.FRACTAL_Z_G", {"format": "ND"}),
        ("15_17.float16.UNDEFINED", {"format": "ND"}),
        ("15_17.hifloat8.ND", {"dtype": "fp16"}),
    ],
)
def test_an_unknown_word_in_a_name_is_refused(load, words, told):
    with pytest.raises(ValueError, match=r"gives the \w+ (FRACTAL_Z_G|UNDEFINED|hifloat8)"):
        load(X.tobytes(), f"x.output.0.{words}.bin")
    assert_same_bits(load(X.tobytes(), f"x.output.0.{words}.bin", **told), X)
