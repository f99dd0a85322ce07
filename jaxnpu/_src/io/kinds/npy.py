"""NumPy's .npy and .npz files. Object arrays, which are pickles, are refused."""

import contextlib
import functools
import io
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from jaxnpu._src.base.dtypes import bit_width, element_type, parse_dtype
from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import Contents, StoredTensor, reading
from jaxnpu._src.io.description import Description
from jaxnpu._src.placement.allocation import place_default

_MAX_HEADER = 10_000
_DEFLATE_LIMIT = 1032  # no deflated stream expands by more


def open_npy(path: Path, told: Description) -> Contents:
    with reading(path, ".npy"):
        return Contents.single(path, _tensor(path, lambda: path.open("rb"), path.stat().st_size, told.dtype))


def open_npz(path: Path, told: Description) -> Contents:
    @contextlib.contextmanager
    def member(name: str) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(name) as file:
            yield file

    tensors, skipped = {}, {}
    with reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            name = info.filename.removesuffix(".npy")
            expansion = 1 if info.compress_type == zipfile.ZIP_STORED else _DEFLATE_LIMIT
            if info.file_size > expansion * min(info.compress_size, path.stat().st_size):
                raise ValueError(f"{name!r} claims {info.file_size} bytes, more than the file can hold")
            if name in tensors:
                raise ValueError(f"it holds {name!r} twice")
            try:
                tensors[name] = _tensor(
                    path, functools.partial(member, info.filename), info.file_size, told.dtype
                )
            except _NotNumbersError as error:
                skipped[name] = str(error)
    return Contents(tensors, skipped=skipped)


class _NotNumbersError(ValueError):
    """An array of text, dates or records."""


def _tensor(
    path: Path,
    opened: Callable[[], contextlib.AbstractContextManager[IO[bytes]]],
    size: int,
    wanted: np.dtype | None,
) -> StoredTensor:
    with opened() as file:
        # NumPy writes float8_e5m2 under a name that it cannot read.
        header = io.BytesIO(file.read(_MAX_HEADER + 12).replace(b"'<f1'", b"'|V1'", 1))
    old = npy_format.read_magic(header) == (1, 0)
    with warnings.catch_warnings(action="ignore"):
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, fortran, saved = read_header(header, max_header_size=_MAX_HEADER)
    start = header.tell()
    dtype, count = _held_type(saved, wanted), math.prod(check_shape(shape)) * saved.itemsize
    if count != size - start:
        raise ValueError(f"its header describes {count} bytes of data, but {size - start} follow it")

    def fetch() -> np.ndarray:
        with reading(path, "NumPy data"), opened() as file:
            file.seek(start)
            data = np.frombuffer(file.read(count), saved).reshape(shape, order="F" if fortran else "C")
        return np.asarray(data, saved.newbyteorder("="), order="C").view(dtype)

    return StoredTensor(dtype, place_default(shape), fetch)


def _held_type(saved: np.dtype, wanted: np.dtype | None) -> np.dtype:
    """NumPy saves the types that it does not know as raw bytes, and people save them as integers."""
    if saved.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if saved.names or saved.kind not in "biufcV":
        raise _NotNumbersError(f"it holds {saved}, not numbers")
    if wanted is not None and wanted.itemsize == saved.itemsize:
        carried = saved.kind in "iu" and element_type(wanted).carrier and bit_width(wanted) >= 8
        if saved.kind == "V" or carried:
            return wanted
    if saved.kind != "V":
        return parse_dtype(saved)
    if saved.itemsize != 2:
        raise ValueError(
            f"it holds raw values of {saved.itemsize} bytes; name their type with dtype (--dtype)"
        )
    return parse_dtype("bfloat16")


def write_npy(file: BinaryIO, data: np.ndarray) -> None:
    np.save(
        file, data.view(f"V{data.itemsize}") if element_type(data.dtype).carrier else data, allow_pickle=False
    )
