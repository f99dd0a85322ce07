"""The table of readers: which files each one takes, and how it opens them."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

from jaxnpu._src.io.contents import Contents, NotToldError, Selection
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

    def takes_name(self, path: Path) -> bool:
        return path.name.lower().endswith(self.endings)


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
_NAME_OF_A_DUMP = re.compile(r".+\..+\.\d+\.\d+")  # as in {op_type}.{op_name}.{task}.{stream}.{timestamp}


def reader_for(path: Path, told: Description) -> Reader:
    """Chooses a file's reader: by what was told of it, or else by its first bytes, or else by its name."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_dir():
        return SHARDS
    start = first_bytes(path)
    # Raw values can spell any signature. A file that has a header is longer than its values.
    if HEADERLESS.takes_name(path) and raw.is_as_long_as(path, told):
        return HEADERLESS
    reader = _reader_by_signature(start) or _reader_by_name(path)
    if reader is not HEADERLESS:  # which is empty if its tensor is
        check_not_empty(path)
    if reader is None:
        known = ", ".join(ending for reader in READERS for ending in reader.endings)
        raise ValueError(f"{path} has no known signature, and no known extension: {known}")
    return reader


def _reader_by_signature(start: bytes) -> Reader | None:
    return next((reader for reader in READERS if reader.recognises(start)), None)


def _reader_by_name(path: Path) -> Reader | None:
    for reader in READERS:
        if reader.takes_name(path):
            return reader
    return DUMP if _NAME_OF_A_DUMP.fullmatch(path.name) else None


def described(path: Path, told: Description) -> Description:
    """Gives what is known of a file before it is opened: what was told, and what its name adds."""
    return with_name(told, path) if reader_for(path, told).named_by_msprobe else told


def open_file(path: Path, told: Description, select: Selection | None = None) -> Contents:
    """Reads a file's header. What was told applies to each tensor that `select` leaves."""
    reader = reader_for(path, told)
    known = described(path, told)
    if reader is SHARDS:  # which watches each shard itself
        contents = reader.open(path, known)
    else:
        contents = open_watched(path, lambda: reader.open(path, known))
    if select is not None:
        contents = select(contents)
    if reader.has_device_headers:
        return place_all(path, contents, known)
    return _apply_to_all(path, contents, known)


def _apply_to_all(path: Path, contents: Contents, told: Description) -> Contents:
    tensors = {}
    for name, tensor in contents.tensors.items():
        try:
            tensors[name] = told.apply(tensor)
        except ValueError as error:
            # A comparison looks for NotToldError, and then takes what is missing from its other side.
            error_type = NotToldError if isinstance(error, NotToldError) else ValueError
            raise error_type(f"{name!r} in {path}: {error}") from None
    return replace(contents, tensors=tensors)
