"""NumPy's .npy and .npz files. Object arrays, which are pickles, are refused."""

import contextlib
import functools
import io
import math
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from jaxnpu._src.base.dtypes import bit_width, element_type, parse_dtype
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import Contents, StoredTensor, UnreadableError, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.placement.allocation import place_default

_MAX_HEADER = 10_000
_E5M2 = b"'<f1'"  # how NumPy writes float8_e5m2, though it cannot read that
_DEFLATE_LIMIT = 1032  # no deflated stream expands by more


def is_npy(start: bytes) -> bool:
    return start.startswith(npy_format.MAGIC_PREFIX)


def is_npz(start: bytes) -> bool:
    """Whether it is a zip file whose first member is a .npy."""
    name = start[30 : 30 + int.from_bytes(start[26:28], "little")]
    return start.startswith(b"PK\x03\x04") and name.endswith(b".npy")


def open_npy(path: Path, told: Description) -> Contents:
    with reading(path, ".npy"):
        return Contents.single(path, _tensor(path, lambda: path.open("rb"), path.stat().st_size, told.dtype))


def open_npz(path: Path, told: Description) -> Contents:
    tensors, skipped, others = {}, {}, dict[str, object]()
    with reading(path, ".npz"):
        # Opening an archive parses its whole directory, so it stays open for as long as its tensors live.
        archive = zipfile.ZipFile(path)
        for info in archive.infolist():
            name = info.filename.removesuffix(".npy")
            opened = functools.partial(archive.open, info)
            expansion = 1 if info.compress_type == zipfile.ZIP_STORED else _DEFLATE_LIMIT
            if info.file_size > expansion * min(info.compress_size, path.stat().st_size):
                raise ValueError(f"{name!r} claims {info.file_size} bytes, more than the file can hold")
            if name in tensors:
                raise ValueError(f"it holds {name!r} twice")
            try:
                tensors[name] = _tensor(path, opened, info.file_size, told.dtype)
            except _TextError:
                with opened() as file:
                    others[name] = npy_format.read_array(io.BytesIO(file.read())).tolist()
            except UnreadableError as error:
                skipped[name] = str(error)
    return Contents(tensors, skipped=skipped, others=others)


class _TextError(UnreadableError):
    """An array of strings."""


def _tensor(
    path: Path,
    opened: Callable[[], contextlib.AbstractContextManager[IO[bytes]]],
    size: int,
    wanted: np.dtype | None,
) -> StoredTensor:
    with opened() as file:
        written = file.read(_MAX_HEADER + 12)
    header = io.BytesIO(written.replace(_E5M2, b"'|V1'", 1))
    old = npy_format.read_magic(header) == (1, 0)
    with warnings.catch_warnings(action="ignore"):
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, fortran, saved = read_header(header, max_header_size=_MAX_HEADER)
    start = header.tell()
    if saved.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if (count := math.prod(check_shape(shape)) * saved.itemsize) != size - start:
        raise ValueError(f"its header describes {count} bytes of data, but {size - start} follow it")
    dtype = parse_dtype("float8_e5m2") if _E5M2 in written[:start] else _held_type(saved, wanted)

    def fetch() -> np.ndarray:
        with reading(path, "NumPy data"), opened() as file:
            file.seek(start)
            data = np.frombuffer(file.read(count), saved).reshape(shape, order="F" if fortran else "C")
        return np.asarray(data, saved.newbyteorder("="), order="C").view(dtype)

    return StoredTensor(dtype, place_default(shape), fetch)


def _held_type(saved: np.dtype, wanted: np.dtype | None) -> np.dtype:
    """NumPy saves the types that it does not know as raw bytes, and people save them as integers."""
    if saved.kind in "SU" and saved.itemsize:
        raise _TextError("it holds text, not numbers")
    if saved.names or saved.kind not in "biufcV" or saved.char in "gG":
        raise UnreadableError(f"it holds {saved}, which is no type of a tensor")
    if wanted is not None and wanted.itemsize == saved.itemsize:
        carried = saved.kind in "iu" and element_type(wanted).carrier and bit_width(wanted) >= 8
        if saved.kind == "V" or carried:
            return wanted
    if saved.kind != "V":
        return parse_dtype(saved)
    if saved.itemsize != 2:
        raise UnreadableError(
            f"it holds raw {saved.itemsize}-byte values, as NumPy saves the types that it lacks; "
            "name their type with dtype (--dtype)"
        )
    return parse_dtype("bfloat16")


def write_npy(file: BinaryIO, data: np.ndarray) -> None:
    """Not through `np.save`, which loses the error of its last write."""
    saved = np.dtype(f"V{data.itemsize}") if element_type(data.dtype).carrier else data.dtype
    header = {"descr": npy_format.dtype_to_descr(saved), "fortran_order": False, "shape": data.shape}
    npy_format.write_array_header_1_0(file, header)
    file.write(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data)
