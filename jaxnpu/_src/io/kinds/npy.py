"""NumPy's .npy files, and .npz files, which are zip archives of them. Pickled objects are refused."""

import contextlib
import functools
import io
import math
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from jaxnpu._src.base.dtypes import bit_width, element_type, parse_dtype
from jaxnpu._src.base.shapes import Shape
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import Contents, StoredTensor, UnreadableError
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.inputs import ZIP_MAGIC, reading
from jaxnpu._src.placement.allocation import place_default

_MAX_HEADER = 10_000  # bytes
_MAX_PREFIX = 12  # bytes before the header: the signature, the version and the header's length
_E5M2 = b"'<f1'"  # how NumPy writes float8_e5m2, though it cannot read that
_RAW_BYTE = b"'|V1'"  # which it can read, and which is just as long

_DEFLATE_LIMIT = 1032  # no deflated stream expands by more
# Where a zip file has the length of its first member's name, and where that name starts.
_ZIP_NAME_LENGTH = slice(26, 28)
_ZIP_NAME_START = 30


class _Source(NamedTuple):
    """The `nbytes` of one .npy, which `open` gives: the file at `path`, or a member of that archive."""

    path: Path
    open: Callable[[], contextlib.AbstractContextManager[IO[bytes]]]
    nbytes: int


class _Header(NamedTuple):
    """The header of a .npy.

    Attributes:
      saved: the type that NumPy can read the data as.
      is_e5m2: whether that stands for float8_e5m2.
      end: the position at which the data starts.
    """

    shape: Shape
    is_fortran: bool
    saved: np.dtype
    is_e5m2: bool
    end: int


class _TextError(UnreadableError):
    """The array holds strings."""


def is_npy(start: bytes) -> bool:
    return start.startswith(npy_format.MAGIC_PREFIX)


def is_npz(start: bytes) -> bool:
    """Whether it is a zip file whose first member is a .npy."""
    name_length = int.from_bytes(start[_ZIP_NAME_LENGTH], "little")
    name = start[_ZIP_NAME_START : _ZIP_NAME_START + name_length]
    return start.startswith(ZIP_MAGIC) and name.endswith(b".npy")


def open_npy(path: Path, told: Description) -> Contents:
    with reading(path, ".npy"):
        source = _Source(path, lambda: path.open("rb"), path.stat().st_size)
        return Contents.single(path, _tensor(source, told.dtype))


def open_npz(path: Path, told: Description) -> Contents:
    contents = Contents({})
    with reading(path, ".npz"):
        # Opening an archive parses its whole directory, so it stays open for as long as its tensors live.
        archive = zipfile.ZipFile(path)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            expansion = 1 if member.compress_type == zipfile.ZIP_STORED else _DEFLATE_LIMIT
            if member.file_size > expansion * min(member.compress_size, path.stat().st_size):
                raise ValueError(f"{name!r} claims {member.file_size} bytes, more than the file can hold")
            if name in contents.tensors:
                raise ValueError(f"it holds {name!r} twice")
            source = _Source(path, functools.partial(archive.open, member), member.file_size)
            try:
                contents.tensors[name] = _tensor(source, told.dtype)
            except _TextError:
                with source.open() as file:
                    contents.others[name] = npy_format.read_array(io.BytesIO(file.read())).tolist()
            except UnreadableError as error:
                contents.skipped[name] = str(error)
    return contents


def _read_header(source: _Source) -> _Header:
    with source.open() as file:
        start = file.read(_MAX_PREFIX + _MAX_HEADER)
    stream = io.BytesIO(start.replace(_E5M2, _RAW_BYTE, 1))
    version = npy_format.read_magic(stream)
    parse = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of a header that Python 2 wrote
        shape, is_fortran, saved = parse(stream, max_header_size=_MAX_HEADER)
    end = stream.tell()
    return _Header(shape, is_fortran, saved, is_e5m2=_E5M2 in start[:end], end=end)


def _tensor(source: _Source, wanted: np.dtype | None) -> StoredTensor:
    header = _read_header(source)
    if header.saved.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    needed = math.prod(check_shape(header.shape)) * header.saved.itemsize
    held = source.nbytes - header.end
    if needed != held:
        raise ValueError(f"its header describes {needed} bytes of data, but {held} follow it")
    dtype = parse_dtype("float8_e5m2") if header.is_e5m2 else _held_type(header.saved, wanted)

    def fetch() -> np.ndarray:
        with reading(source.path, "NumPy data"), source.open() as file:
            file.seek(header.end)
            flat = np.frombuffer(file.read(needed), header.saved)
            data = flat.reshape(header.shape, order="F" if header.is_fortran else "C")
        native = np.asarray(data, header.saved.newbyteorder("="), order="C")
        return native.view(dtype)

    return StoredTensor(dtype, place_default(header.shape), fetch)


def _held_type(saved: np.dtype, wanted: np.dtype | None) -> np.dtype:
    """Works out the type of the values that were saved as `saved`.

    NumPy saves the types that it lacks as raw bytes, and people save their bits as integers. Either is read
    as the `wanted` type of the same width. With none, raw values of two bytes are taken for bfloat16.
    """
    if saved.kind in "SU" and saved.itemsize:
        raise _TextError("it holds text, not numbers")
    is_long_double = saved.char in "gG"
    if saved.names or saved.kind not in "biufcV" or is_long_double:
        raise UnreadableError(f"it holds {saved}, which is no type of a tensor")
    is_raw = saved.kind == "V"
    if wanted is not None and wanted.itemsize == saved.itemsize:
        are_its_bits = saved.kind in "iu" and element_type(wanted).carrier and bit_width(wanted) >= 8
        if is_raw or are_its_bits:
            return wanted
    if not is_raw:
        return parse_dtype(saved)
    if saved.itemsize != 2:
        raise UnreadableError(
            f"it holds raw {saved.itemsize}-byte values, as NumPy saves the types that it lacks; "
            "name their type with dtype (--dtype)"
        )
    return parse_dtype("bfloat16")


def write_npy(file: BinaryIO, data: np.ndarray) -> None:
    """Writes a .npy. `np.save` is avoided, since it loses the error of its last write."""
    saved = np.dtype(f"V{data.itemsize}") if element_type(data.dtype).carrier else data.dtype
    header = {"descr": npy_format.dtype_to_descr(saved), "fortran_order": False, "shape": data.shape}
    npy_format.write_array_header_1_0(file, header)
    flat = np.ascontiguousarray(data).reshape(-1)
    file.write(flat.view(np.uint8).data)
