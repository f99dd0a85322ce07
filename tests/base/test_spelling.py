import jax.numpy as jnp
import numpy as np
import pytest

from jaxnpu._src.base.dtypes import ELEMENT_TYPES, bit_width, parse_dtype
from jaxnpu._src.base.spelling import parse_shape, parse_slices


@pytest.mark.parametrize(
    "text",
    [
        "15x17",
        "15,17",
        "[15, 17]",
        "15_17",
        "(15, 17,)",
        " 15 X 17 ",
        "15 17",
        "15\uff0c17",
        "15\u00d717",
        "torch.Size([15, 17])",
    ],
)
def test_one_shape(text):
    assert parse_shape(text) == (15, 17)


@pytest.mark.parametrize(
    "text",
    [
        "15.5",
        "15,,17",
        "-1x2",
        "abc",
        "1,024",
        "4,096x4,096",
        "2,300x4",
        "1x" * 33 + "1",
        "9999999999x9999999999",
    ],
)
def test_no_shape(text):
    with pytest.raises(ValueError, match="shape"):
        parse_shape(text)


@pytest.mark.parametrize(
    "name", ["fp16", "half", "FLOAT16", "DT_FLOAT16", "torch.float16", jnp.float16, np.dtype(">f2")]
)
def test_one_type(name):
    assert parse_dtype(name) == np.float16


@pytest.mark.parametrize(
    "code", ["f2", "<f4", "=f8", "e", "i1", "i4", "<i8", "|u1", "B", "?", "c8", "F", "intc"]
)
def test_numpys_codes(code):
    assert parse_dtype(code) == jnp.dtype(code)


@pytest.mark.parametrize("code", [">f4", "U8", "f3", "a", "2f4", "f4,f4", "O", ""])
def test_codes_that_jax_refuses(code):
    with pytest.raises(TypeError, match="not supported"):
        parse_dtype(code)


def test_widths_and_names_that_numpy_would_misread():
    assert all(bit_width(row.dtype) == 8 * row.dtype.itemsize for row in ELEMENT_TYPES[:-3])
    assert parse_dtype("DT_FLOAT") == np.float32
    with pytest.raises(TypeError, match="not supported"):
        parse_dtype("i8")  # one byte to safetensors, and eight to NumPy


def test_windows():
    assert parse_slices("[0:4, 7, ::2, -3:]") == (slice(0, 4), 7, slice(None, None, 2), slice(-3, None))
