"""Every row of the tables, against figures that are written out here. A new row needs a line."""

import numpy as np
import pytest

import jaxnpu as npu
from jaxnpu._src.base.dtypes import ELEMENT_TYPES, element_type
from jaxnpu._src.formats.table import FORMATS
from jaxnpu._src.io.readers import READERS
from jaxnpu._src.placement.chips import CHIPS
from jaxnpu._src.quant.mx import MX_ELEMENTS
from jaxnpu._src.random.devices import DEVICES
from jaxnpu._src.random.philox.streams import STREAMS
from tests.support import figures

# bits, C0, the code in safetensors, another spelling
TYPES = {
    "bool": (8, 32, "BOOL", "DT_BOOL"),
    "int8": (8, 32, "I8", "int8_t"),
    "int16": (16, 16, "I16", "short"),
    "int32": (32, 16, "I32", "torch.int"),
    "int64": (64, 16, "I64", "long"),
    "uint8": (8, 32, "U8", "ACL_UINT8"),
    "uint16": (16, 16, "U16", "np.uint16"),
    "uint32": (32, 16, "U32", "DT_UINT32"),
    "uint64": (64, 16, "U64", "uint64_t"),
    "float16": (16, 16, "F16", "half"),
    "bfloat16": (16, 16, "BF16", "DT_BF16"),
    "float32": (32, 16, "F32", "DT_FLOAT"),
    "float64": (64, 16, "F64", "double"),
    "complex64": (64, 16, "C64", "DT_COMPLEX64"),
    "complex128": (128, 16, None, "DT_COMPLEX128"),
    "float8_e4m3fn": (8, 32, "F8_E4M3", "fp8_e4m3"),
    "float8_e4m3fnuz": (8, 32, "F8_E4M3FNUZ", "fp8_e4m3fnuz"),
    "float8_e5m2": (8, 32, "F8_E5M2", "F8_E5M2"),
    "float8_e5m2fnuz": (8, 32, "F8_E5M2FNUZ", "fp8_e5m2fnuz"),
    "float8_e8m0fnu": (8, 32, "F8_E8M0", "DT_FLOAT8_E8M0"),
    "int4": (4, 64, None, "DT_INT4"),
    "uint4": (4, 64, None, "jnp.uint4"),
    "float4_e2m1fn": (4, 64, "F4", "fp4_e2m1"),
}


@pytest.mark.parametrize("row", ELEMENT_TYPES, ids=lambda row: row.name)
def test_element_types(row):
    bits, c0, code, spelling = TYPES[row.name]
    assert (row.bits, row.safetensors, row.dtype.name) == (bits, code, row.name)
    assert element_type(spelling) is row
    assert npu.storage_sizes((1, 1), "NZ", row.name) == (1, 1, 16, c0)


def test_every_format_has_independent_figures():
    assert {npu.Format[case["format"]] for case in figures("layouts")} >= {
        format for format, spec in FORMATS.items() if spec.tiled
    }


# Whether a clone of a transposed ND tensor is row-major, as only the legacy operator makes it; whether a
# cast of it to FRACTAL_NZ is, as only aclnn makes it; and whether operators take FRACTAL_NZ.
CHIP_HABITS = {
    "910A": (True, False, True),
    "310P": (True, False, True),
    "310B": (False, False, True),
    "910B": (False, True, True),
    "910_93": (False, True, True),
    "950": (False, True, False),
}


@pytest.mark.parametrize("chip", CHIPS)
def test_chips(chip):
    t = npu.zeros((32, 32), "float16").T
    tiled = npu.format_cast(t, "NZ", chip=chip)
    try:
        takes_tiles = npu.clone(tiled, chip=chip).shape == t.shape
    except ValueError:
        takes_tiles = False
    assert (npu.clone(t, chip=chip).is_contiguous(), tiled.is_contiguous(), takes_tiles) == CHIP_HABITS[chip]


ASCEND_STREAMS = {"Ascend950": "950", "Ascend910B": "910B", "Ascend910_93": "910B"}
THREADS = {
    "Ascend950": 159_744,
    "H20": 159_744,
    "V100": 163_840,
    "A100": 221_184,
    "H100-SXM": 270_336,
    "H100-PCIe": 233_472,
    "T4": 40_960,
    "RTX-3090": 125_952,
    "RTX-4090": 196_608,
    "RTX-4090D": 175_104,
}


@pytest.mark.parametrize("device", THREADS)
def test_devices(device):
    (launch,) = npu.random.slice_plan((2**20,), np.float32).launch(device)
    assert launch[:2] == (THREADS[device] // 256, THREADS[device])


def test_no_row_has_gone():
    assert [row.name for row in ELEMENT_TYPES] == list(TYPES)
    assert list(CHIPS) == list(CHIP_HABITS)
    assert {name: row.stream for name, row in DEVICES.items()} == dict.fromkeys(
        THREADS, "cuda"
    ) | ASCEND_STREAMS
    assert set(STREAMS) == {"cuda", *ASCEND_STREAMS.values()}
    assert list(MX_ELEMENTS) == [
        "float8_e4m3fn",
        "float8_e5m2",
        "float4_e2m1fn",
    ]  # see quant/test_encodings.py


def test_readers():
    assert {ending: reader.open.__name__ for reader in READERS for ending in reader.endings} == {
        ".index.json": "open_shards",
        ".npy": "open_npy",
        ".npz": "open_npz",
        ".safetensors": "open_safetensors",
        **dict.fromkeys((".pt", ".pth", ".ckpt"), "open_pytorch"),
        **dict.fromkeys((".txt", ".csv"), "open_text"),
        ".bin": "open_raw",
    }
    assert [reader.open.__name__ for reader in READERS if not reader.endings] == ["open_dump", "open_atb"]
