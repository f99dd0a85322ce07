"""Picks the reader or the writer for a path."""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from jaxnpu._src.io import npy, pytorch, raw, safetensors
from jaxnpu._src.io.entry import Contents, Entry
from jaxnpu._src.io.hints import Hints
from jaxnpu._src.layout.arrangement import Arrangement

_RAW_DUMP = re.compile(r".+\..+\.\d+\.\d+\.\d+")
_WRITERS = {".bin": raw.write_raw, ".npy": npy.write_npy}


def is_headerless(path: Path) -> bool:
    return path.suffix.lower() == ".bin" and path.is_file() and not pytorch.is_checkpoint(path)


def open_file(path: Path, hints: Hints, select: Callable[[Contents], Contents] = lambda c: c) -> Contents:
    """Reads a file's header. The hints apply to each tensor that `select` leaves."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if path.is_dir() or path.name.lower().endswith(".index.json"):
        contents = safetensors.open_folder(path)
    elif is_headerless(path):
        return select(Contents({path.stem: raw.open_raw(path, hints.with_name(path))}, is_checkpoint=False))
    elif suffix == ".npy":
        hints = hints.with_name(path)
        contents = Contents({path.stem: npy.open_npy(path, hints.dtype)}, is_checkpoint=False)
    elif suffix == ".npz":
        contents = npy.open_npz(path, hints.dtype)
    elif suffix == ".safetensors":
        contents = safetensors.open_safetensors(path)
    elif suffix in (".pt", ".pth", ".ckpt", ".bin"):
        contents = pytorch.open_pytorch(path)
    elif _RAW_DUMP.fullmatch(path.name):
        raise ValueError(
            f"{path} looks like a raw CANN operator dump, which is not read here. Turn it into .npy or .bin "
            "with msprobe's converter: msaccucmp.py convert -d DUMP -out FOLDER"
        )
    else:
        raise ValueError(f"{path} has no known extension: .bin (headerless), .npy, .npz, .safetensors or .pt")
    contents = select(contents)
    return replace(
        contents, entries={name: _described(path, name, e, hints) for name, e in contents.entries.items()}
    )


def _described(path: Path, name: str, entry: Entry, hints: Hints) -> Entry:
    """A plain array read as the hints say. What a header states, they may repeat but not contradict."""
    known = entry.arrangement
    if hints.dtype not in (None, entry.dtype):
        raise ValueError(
            f"{name!r} in {path} is {entry.dtype}, not {hints.dtype}; dtype describes, it does not convert"
        )
    if known != Arrangement.plain(known.shape):
        pairs = zip(
            (hints.shape, hints.format, hints.c0),
            (known.shape, known.format, known.placement.descriptor.c0),
            strict=True,
        )
        if any(told not in (None, stated) for told, stated in pairs):
            raise ValueError(
                f"{path} itself says that {name!r} is {known}, of shape {known.shape}; leave that out"
            )
        return entry
    try:
        arrangement = hints.arrangement(known.shape, entry.dtype)
    except ValueError as error:
        raise ValueError(f"{name!r} in {path}: {error}") from None
    return Entry(entry.dtype, arrangement, lambda: entry.fetch().reshape(arrangement.storage_sizes))


def holds_many(path: Path) -> bool:
    """Whether an output file can hold several tensors. Raises if it is of no kind that is written."""
    if path.suffix.lower() not in (".safetensors", *_WRITERS):
        raise ValueError(f"cannot write {path}: the extension must be .safetensors, .npy or .bin")
    return path.suffix.lower() == ".safetensors"


def write_file(path: Path, contents: Contents, progress: Callable[[int], None] = lambda _: None) -> None:
    if holds_many(path):
        with replacing(path) as file:
            safetensors.write_safetensors(file, contents, progress)
        return
    if len(contents.entries) != 1:
        raise ValueError(
            f"{path} holds one tensor, not {len(contents.entries)}; choose one, or write .safetensors"
        )
    (entry,) = contents.entries.values()
    if not entry.arrangement.placement.is_whole:
        raise ValueError(f"{path} cannot record a view; save npu.tensor(t), or write .safetensors")
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, entry.fetch())
    progress(entry.nbytes)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it exists and is no regular file")
    partial = target.with_name(f".jaxnpu-{secrets.token_hex(6)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
