"""The table of readers: which files each one takes, and how it opens them."""

import itertools
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from jaxnpu._src.io.contents import Contents, NotToldError
from jaxnpu._src.io.description import Description
from jaxnpu._src.io.device_headers import place_all
from jaxnpu._src.io.inputs import check_not_empty, first_bytes, open_watched
from jaxnpu._src.io.kinds import atb, dump, npy, pytorch, raw, safetensors, shards, text
from jaxnpu._src.io.msprobe_names import with_name


@dataclass(frozen=True)
class Reader:
    """One kind of file.

    Attributes:
      endings: how the names of such files end, in lower case.
      open: reads the header. It is given what the caller told, in case the file cannot be opened without.
      recognises: tells such a file by its first bytes, whatever its name. It is asked before any ending is.
      named_by_msprobe: whether the file's name may describe its contents.
      has_device_headers: whether each tensor comes as a bare storage with a `DeviceHeader`.
    """

    endings: tuple[str, ...]
    open: Callable[[Path, Description], Contents]
    recognises: Callable[[bytes], bool] = lambda start: False
    _: KW_ONLY
    named_by_msprobe: bool = False
    has_device_headers: bool = False


SHARDS = Reader((".index.json",), shards.open_shards)
DUMP = Reader((), dump.open_dump, dump.is_dump, has_device_headers=True)
TEXT = Reader((".txt", ".csv"), text.open_text)
HEADERLESS = Reader((".bin",), raw.open_raw, named_by_msprobe=True)
READERS = (
    SHARDS,
    DUMP,  # before safetensors, which also begins with a length and may go on with JSON
    Reader((".npy",), npy.open_npy, npy.is_npy, named_by_msprobe=True),
    Reader((".npz",), npy.open_npz, npy.is_npz),
    Reader((".safetensors",), safetensors.open_safetensors, safetensors.is_safetensors),
    Reader((".pt", ".pth", ".ckpt"), pytorch.open_pytorch, pytorch.is_checkpoint),
    TEXT,
    Reader((), atb.open_atb, atb.is_atb, has_device_headers=True),
    HEADERLESS,
)
_NAME_OF_A_DUMP = re.compile(r".+\..+\.\d+\.\d+")


def reader_for(path: Path, told: Description) -> Reader:
    """The reader of a file: by what was told of it, or else by its first bytes, or else by its name."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_dir():
        return SHARDS
    start = first_bytes(path)
    # Raw values can spell any signature. A file that has a header is longer than its values.
    if path.name.lower().endswith(HEADERLESS.endings) and raw.is_as_long_as(path, told):
        return HEADERLESS
    by_content = (reader for reader in READERS if reader.recognises(start))
    by_name = (reader for reader in READERS if path.name.lower().endswith(reader.endings))
    reader = next(
        itertools.chain(by_content, by_name), DUMP if _NAME_OF_A_DUMP.fullmatch(path.name) else None
    )
    if reader is not HEADERLESS:
        check_not_empty(path)
    if reader is None:
        known = ", ".join(ending for reader in READERS for ending in reader.endings)
        raise ValueError(f"{path} has no known signature, and no known extension: {known}")
    return reader


def described(path: Path, told: Description) -> Description:
    """What is known of a file before it is opened: what was told, and what its name adds."""
    return with_name(told, path) if reader_for(path, told).named_by_msprobe else told


def open_file(
    path: Path, told: Description, select: Callable[[Contents], Contents] = lambda c: c
) -> Contents:
    """Reads a file's header. What was told applies to each tensor that `select` leaves."""
    reader, told = reader_for(path, told), described(path, told)
    opened = (
        reader.open(path, told) if reader is SHARDS else open_watched(path, lambda: reader.open(path, told))
    )
    contents, tensors = select(opened), {}
    if reader.has_device_headers:
        return place_all(path, contents, told)
    for name, tensor in contents.tensors.items():
        try:
            tensors[name] = told.apply(tensor)
        except ValueError as error:
            kind = NotToldError if isinstance(error, NotToldError) else ValueError
            raise kind(f"{name!r} in {path}: {error}") from None
    return replace(contents, tensors=tensors)
