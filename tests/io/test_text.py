import numpy as np
import pytest

import jaxnpu as npu
from tests.support import assert_same_bits, nz_by_formula

X = np.random.default_rng(0).standard_normal((15, 17)).astype(np.float16)


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "x.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return npu.load(tmp_path / "x.csv", **options)

    return load


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"fmt": "%.5g", "header": "a, b"}], ids=str)
def test_what_savetxt_writes(tmp_path, options):
    np.savetxt(path := tmp_path / "x.TXT", X, **options)
    assert_same_bits(npu.load(path), np.loadtxt(path, delimiter=options.get("delimiter")))
    assert_same_bits(npu.load(path, dtype="fp16", shape=(3, 5, 17)), X.reshape(3, 5, 17))
    np.savetxt(path, nz_by_formula(X, 16).ravel(), **options)
    assert_same_bits(npu.load(path, dtype="fp16", shape=X.shape, format="NZ"), X)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1.5,-2\r\n3,4e0\r\n,\r\n\r\n",
        "1.5;-2;\n3;4;",
        '"1.5","-2"\n"3","4"',
        "  1.5\t-2 # first\n\n 3  +4 ",
        "1.5, -2,\r3, 4,\r",
        "1.5\t-2\t\n3\t4\t\n\t\t\n",
        "#####\n#a,b\n# see #N/A\n1.5\t-2\t#first\n#9 9\n3\t4.#\u5217",
    ],
)
def test_one_table(load, text):
    assert_same_bits(load(text), np.array([[1.5, -2], [3, 4]]))


def test_values_that_float64_would_spoil(load):
    assert load(f"{2**63 - 1}\n-1").tolist() == [2**63 - 1, -1]
    assert load(f"{2**64 - 1} 0").tolist() == [2**64 - 1, 0]
    assert load("(1+2j) (nan-0j)").tolist()[0] == 1 + 2j
    assert load("1.0e+00 -inf").tolist() == [1, -np.inf]


def test_whole_numbers_as_a_floating_type(load):
    values = np.array([np.finfo(np.float32).min, -0.0, 2**70], np.float32)
    assert_same_bits(load(" ".join(f"{value:.0f}" for value in values), dtype="float32"), values)


def test_values_round_to_the_largest_of_their_type(load):
    assert load("65519 -65510", dtype="fp16").tolist() == [65504, -65504]
    assert np.float32(load("6.9 -5.1", dtype="float4_e2m1fn")).tolist() == [6, -6]


def test_a_column_may_begin_with_0(load):
    assert load("0\n0.5\n1").tolist() == [0, 0.5, 1]
    assert load("0\n0.5\n0.25", shape=3).tolist() == [0, 0.5, 0.25]


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("a,b\n1,2", None, "line 1 has 'a'.*header"),
        ("0,1\n0.5,0.25", None, "pandas"),
        ("# title\n1,5;2,5", None, "line 2 has '1,5'.*decimal point"),
        ("1,5\t2,5", None, "decimal point"),
        ("1,05\n2,50", None, "one number or two"),
        ("377;1.921", None, "thousands"),
        ("1,2\n3,,4", None, "line 2 has an empty cell"),
        ("1,2\n#DIV/0!,4", None, "line 2 has the spreadsheet error"),
        ("1 2\n\n3", None, "line 3 has 1 values, but line 1 has 2"),
        ("1 2".encode("utf-16"), None, "not UTF-8"),
        ("# nothing", None, "no numbers"),
        ("1 300", "int8", "cannot hold its value 300"),
        ("1 -1", "uint64", "cannot hold its value -1"),
        ("1.5", "int32", "cannot hold"),
        ("1e6", "fp16", "cannot hold"),
        ("1\t\t3\n\t5\t6\n7\t8\t", None, "line 1 has an empty cell"),
        ("\t2\n3\t", None, "line 1 has an empty cell"),
        ("1 234\t5 678", None, "thousands"),
        ("1\xa0234\n5\xa0678", None, "thousands"),
        ("0\t1\t2\n0.5\t0.25\t1.5", None, "pandas"),
        ("0 1\n0.5 0.25", None, "pandas"),
        ("0\n0.5\n1.0", None, "pandas"),
        ("0.5\n1.#INF00\n2", None, "line 2 .*'#INF00'"),
        ("0.5\n-1.#IND00e+000\n2", None, "line 2 .*'#IND00e"),
        ("0.5\n#SPILL!\n2", None, "line 2 .*'#SPILL!'"),
        ("#NV\n0.5", None, "line 1 .*'#NV'"),
        ("0.5\n#\u0417\u041d\u0410\u0427!\n2", None, "line 2 has the spreadsheet error"),
        ("0.5\n#######\n2", None, "line 2 has the spreadsheet error"),
        ("100", "float4_e2m1fn", "cannot hold its value 100"),
        ("nan", "float4_e2m1fn", "cannot hold its value nan"),
        ("-inf", "float4_e2m1fn", "cannot hold its value -inf"),
        ("inf", "float8_e4m3fn", "cannot hold its value inf"),
        ("500", "float8_e4m3fn", "cannot hold its value 500"),
        ("-1", "float8_e8m0fnu", "cannot hold its value -1"),
        (f"{-(2**70)}", None, "pass a floating dtype"),
    ],
)
def test_the_message_names_the_cause(load, text, dtype, message):
    with pytest.raises(ValueError, match=f"x.csv.*{message}"):
        load(text, dtype=dtype)
