"""The table of readers: which files each one takes, and how it opens them."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.kinds import npy, pytorch, raw, safetensors, shards
from jaxnpu._src.io.msprobe_names import with_name


@dataclass(frozen=True)
class Reader:
    """One kind of file.

    Attributes:
      endings: how the names of such files end, in lower case.
      open: reads the header. It is given what the caller told, in case the file cannot be opened without.
      recognises: tells such a file whatever its name. It is asked before any ending is.
      named_by_msprobe: whether the file's name may describe its contents.
    """

    endings: tuple[str, ...]
    open: Callable[[Path, Description], Contents]
    recognises: Callable[[Path], bool] = lambda path: False
    named_by_msprobe: bool = False


HEADERLESS = Reader((".bin",), raw.open_raw, named_by_msprobe=True)
READERS = (
    Reader((".index.json",), shards.open_shards, Path.is_dir),
    Reader((".npy",), npy.open_npy, named_by_msprobe=True),
    Reader((".npz",), npy.open_npz),
    Reader((".safetensors",), safetensors.open_safetensors),
    Reader((".pt", ".pth", ".ckpt"), pytorch.open_pytorch, pytorch.is_checkpoint),
    HEADERLESS,
)
_RAW_DUMP = re.compile(r".+\..+\.\d+\.\d+\.\d+")


def reader_for(path: Path) -> Reader:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    by_content = (reader for reader in READERS if reader.recognises(path))
    by_name = (reader for reader in READERS if path.name.lower().endswith(reader.endings))
    if reader := next(itertools.chain(by_content, by_name), None):
        return reader
    if _RAW_DUMP.fullmatch(path.name):
        raise ValueError(
            f"{path} looks like a raw CANN operator dump, which is not read here. Turn it into .npy or .bin "
            "with msprobe's converter: msaccucmp.py convert -d DUMP -out FOLDER"
        )
    known = ", ".join(ending for reader in READERS for ending in reader.endings)
    raise ValueError(f"{path} has no known extension: {known}")


def open_file(
    path: Path, told: Description, select: Callable[[Contents], Contents] = lambda c: c
) -> Contents:
    """Reads a file's header. What was told applies to each tensor that `select` leaves."""
    reader = reader_for(path)
    told = with_name(told, path) if reader.named_by_msprobe else told
    contents, tensors = select(reader.open(path, told)), {}
    for name, tensor in contents.tensors.items():
        try:
            tensors[name] = told.apply(tensor)
        except ValueError as error:
            raise ValueError(f"{name!r} in {path}: {error}") from None
    return replace(contents, tensors=tensors)
