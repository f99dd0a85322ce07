"""The table of element types, and their spellings in NumPy, JAX, PyTorch and CANN."""

import functools
import importlib
import re
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Protocol

import numpy as np

from jaxnpu._src.base.shapes import ceil_div


class _HasDType(Protocol):
    """A scalar type of JAX, such as `jnp.float16`."""

    @property
    def dtype(self) -> np.dtype: ...


class _TorchDType(Protocol):
    """A `torch.dtype`, described without importing PyTorch."""

    @property
    def is_floating_point(self) -> bool: ...


DTypeLike = str | type | np.dtype | _HasDType | _TorchDType


@dataclass(frozen=True)
class ElementType:
    """One row of the table.

    Attributes:
      name: its name in NumPy or ml_dtypes.
      kind: the kind of number.
      bits: its width on the device. On the host, a narrower value still takes a byte.
      c0: how many elements a tiled format puts in its innermost block, unless told otherwise.
      carrier: for a type that NumPy itself lacks, the integer type that carries its bits.
      spellings: other names, in lower case.
      safetensors: its code in a safetensors header.
      acl_id: its number in CANN's interface (aclDataType), which ATB's files use.
      dump_id: its number in an operator dump. Dumps do not use `acl_id`.
    """

    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    bits: int
    c0: int
    _: KW_ONLY
    carrier: str | None = None
    spellings: tuple[str, ...] = ()
    safetensors: str | None = None
    acl_id: int | None = None
    dump_id: int | None = None

    @functools.cached_property
    def dtype(self) -> np.dtype:
        if not self.carrier:
            return np.dtype(self.name)
        # ml_dtypes is imported only now, since that takes longer than the rest of a short command.
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), self.name))


ELEMENT_TYPES = (
    ElementType("bool", "bool", 8, 32, spellings=("bool_",), safetensors="BOOL", acl_id=12, dump_id=11),
    ElementType("int8", "int", 8, 32, safetensors="I8", acl_id=2, dump_id=3),
    ElementType("int16", "int", 16, 16, spellings=("short",), safetensors="I16", acl_id=6, dump_id=5),
    ElementType("int32", "int", 32, 16, spellings=("int",), safetensors="I32", acl_id=3, dump_id=7),
    ElementType("int64", "int", 64, 16, spellings=("long",), safetensors="I64", acl_id=9, dump_id=8),
    ElementType("uint8", "uint", 8, 32, safetensors="U8", acl_id=4, dump_id=4),
    ElementType("uint16", "uint", 16, 16, safetensors="U16", acl_id=7, dump_id=6),
    ElementType("uint32", "uint", 32, 16, safetensors="U32", acl_id=8, dump_id=9),
    ElementType("uint64", "uint", 64, 16, safetensors="U64", acl_id=10, dump_id=10),
    ElementType("float16", "float", 16, 16, spellings=("half",), safetensors="F16", acl_id=1, dump_id=2),
    ElementType(
        "bfloat16",
        "float",
        16,
        16,
        carrier="int16",
        spellings=("bf16",),
        safetensors="BF16",
        acl_id=27,
        dump_id=27,
    ),
    ElementType(
        "float32", "float", 32, 16, spellings=("float", "single"), safetensors="F32", acl_id=0, dump_id=1
    ),
    ElementType("float64", "float", 64, 16, spellings=("double",), safetensors="F64", acl_id=11, dump_id=12),
    ElementType("complex64", "complex", 64, 16, safetensors="C64", acl_id=16, dump_id=16),
    ElementType("complex128", "complex", 128, 16, acl_id=17, dump_id=17),
    ElementType(
        "float8_e4m3fn",
        "float",
        8,
        32,
        carrier="int8",
        spellings=("float8_e4m3",),
        safetensors="F8_E4M3",
        acl_id=36,
        dump_id=35,
    ),
    ElementType("float8_e4m3fnuz", "float", 8, 32, carrier="int8", safetensors="F8_E4M3FNUZ"),
    ElementType("float8_e5m2", "float", 8, 32, carrier="int8", safetensors="F8_E5M2", acl_id=35, dump_id=34),
    ElementType("float8_e5m2fnuz", "float", 8, 32, carrier="int8", safetensors="F8_E5M2FNUZ"),
    ElementType(
        "float8_e8m0fnu",
        "float",
        8,
        32,
        carrier="int8",
        spellings=("float8_e8m0",),
        safetensors="F8_E8M0",
        acl_id=37,
        dump_id=36,
    ),
    ElementType("int4", "int", 4, 64, carrier="int8", acl_id=29, dump_id=28),
    ElementType("uint4", "uint", 4, 64, carrier="int8"),
    ElementType(
        "float4_e2m1fn",
        "float",
        4,
        64,
        carrier="int8",
        spellings=("float4_e2m1",),
        safetensors="F4",
        acl_id=40,
        dump_id=39,
    ),
)
_BY_NAME = {row.name: row for row in ELEMENT_TYPES}
_BY_SPELLING = _BY_NAME | {spelling: row for row in ELEMENT_TYPES for spelling in row.spellings}


@functools.cache
def _row_of(dtype: np.dtype) -> ElementType | None:
    """Looks up a NumPy type. It is cached because NumPy works `dtype.name` out anew each time."""
    return _BY_NAME.get(dtype.name)


def _plain_spelling(text: str) -> str:
    """Drops what libraries put around a name: `DT_FLOAT16`, `torch.float16` and `fp16` give `float16`."""
    name = text.strip().lower().removesuffix("_t")
    name = re.sub(r"^(torch\.|numpy\.|np\.|jnp\.|dt_|acl_)", "", name)
    return re.sub(r"^(fp|f(?=16|32|64|8_))", "float", name)


def named_type(name: str) -> ElementType | None:
    """The row with this name in any library, or None. NumPy's codes, such as `f2` and `e`, are no names."""
    return _BY_SPELLING.get(_plain_spelling(name))


def _coded_type(code: str) -> ElementType | None:
    """The row for any other text that NumPy takes, such as `f2`, `<i4`, `?` or `intc`."""
    if code in ("i8", "u8"):  # one byte to safetensors, and eight to NumPy
        return None
    if not re.fullmatch(r"[<>=|]?([?b-zA-Z]\d*|[a-z]{3,})", code):  # NumPy would parse it as a record
        return None
    try:
        dtype = np.dtype(code)
    except TypeError:
        return None
    return _row_of(dtype) if dtype.isnative else None


def element_type(dtype: object) -> ElementType:
    """The row of a NumPy, JAX or PyTorch type, or of a name such as `fp16`, `f2` or `DT_FLOAT16`."""
    if isinstance(dtype, ElementType):
        return dtype
    if dtype is None:  # which NumPy would take for float64
        row = None
    elif isinstance(dtype, str) or type(dtype).__module__ == "torch":
        row = named_type(str(dtype)) or _coded_type(str(dtype))
    else:
        try:
            row = _row_of(np.dtype(dtype))  # type: ignore[call-overload]
        except (TypeError, ValueError):
            row = None
    if row is None:
        raise TypeError(f"dtype {dtype!r} is not supported; use one of {', '.join(_BY_NAME)}")
    return row


# The types of the package en_dtypes, which CANN's goldens use, and a type that is tiled like each.
_TILED_LIKE = {"hifloat8": "uint8", "float8_e8m0": "uint8", "float4_e2m1": "uint4", "float4_e1m2": "uint4"}


def tiled_like(dtype: object) -> ElementType:
    """Finds a row with the width and C0 of `dtype`. That is enough to move elements, even of other types."""
    if isinstance(dtype, str):
        name = dtype
    else:
        class_name = getattr(dtype, "__name__", "")  # a scalar type has only this, and a dtype has `name`
        name = getattr(dtype, "name", class_name)
    return element_type(_TILED_LIKE.get(name, dtype))


def parse_dtype(dtype: object) -> np.dtype:
    """Turns any spelling of a type into a NumPy dtype in the machine's byte order."""
    return element_type(dtype).dtype


def bit_width(dtype: np.dtype | ElementType) -> int:
    """Bits per element on the device."""
    return element_type(dtype).bits


def byte_count(elements: int, dtype: np.dtype | ElementType) -> int:
    """The bytes that so many elements take on the device, where narrow values share a byte."""
    return ceil_div(elements * bit_width(dtype), 8)


def is_integer(dtype: np.dtype) -> bool:
    row = _row_of(dtype)
    return row is not None and row.kind in ("int", "uint")


def is_float(dtype: np.dtype) -> bool:
    """Whether `dtype` is a real floating type. NumPy's own tests do not know bfloat16 and the like."""
    row = _row_of(dtype)
    return row is not None and row.kind == "float"


def limits(dtype: np.dtype) -> Any:
    """The `iinfo` or `finfo` of a type, also of one that NumPy lacks."""
    library = importlib.import_module("ml_dtypes") if element_type(dtype).carrier else np
    return library.iinfo(dtype) if is_integer(dtype) else library.finfo(dtype)


def uninitialised(dtype: np.dtype) -> np.ndarray:
    """What stands for memory that nobody wrote: NaN, or the largest value of a type without one."""
    if dtype == np.bool_:
        return np.array(True)
    has_nan = not is_integer(dtype) and np.isnan(np.array(np.nan, dtype))
    return np.array(np.nan if has_nan else limits(dtype).max, dtype)
