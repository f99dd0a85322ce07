"""The kinds of file that are written. Each is written whole or not at all."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from jaxnpu._src.base.spelling import check_shape
from jaxnpu._src.io.contents import Contents
from jaxnpu._src.io.kinds import npy, raw, safetensors

_WRITERS = {".bin": raw.write_raw, ".npy": npy.write_npy}


def holds_many(path: Path) -> bool:
    """Whether an output file can hold several tensors. Raises if it is of no kind that is written."""
    if path.suffix.lower() not in (".safetensors", *_WRITERS):
        raise ValueError(f"cannot write {path}: the extension must be .safetensors, .npy or .bin")
    return path.suffix.lower() == ".safetensors"


def write_file(path: Path, contents: Contents, progress: Callable[[int], None] = lambda _: None) -> None:
    if path.suffix.lower() != ".bin":  # which records no shape
        _check_shapes(path, contents)
    if holds_many(path):
        with replacing(path) as file:
            safetensors.write_safetensors(file, contents, progress)
        return
    if len(contents.tensors) != 1:
        raise ValueError(
            f"{path} holds one tensor, not {len(contents.tensors)}; choose one, or write .safetensors"
        )
    (tensor,) = contents.tensors.values()
    if not tensor.placement.is_whole:
        raise ValueError(f"{path} cannot record a view; save npu.tensor(t), or write .safetensors")
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](file, tensor.fetch())
    progress(tensor.nbytes)


def _check_shapes(path: Path, contents: Contents) -> None:
    """Nothing is written that the readers would refuse."""
    for name, tensor in contents.tensors.items():
        descriptor, view = tensor.placement
        shapes = {"storage": descriptor.storage_sizes, "base": descriptor.base_sizes, "view": view.shape}
        for part, shape in shapes.items():
            try:
                check_shape(shape)
            except ValueError as error:
                raise ValueError(f"cannot write the {part} of {name!r} to {path}: {error}") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete.

    A symbolic link is replaced itself, since what it points to may be shared, as a cache of models is.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent.absolute()}")
    partial = path.with_name(f".jaxnpu-{secrets.token_hex(6)}.partial")
    try:
        mode = _mode_to_keep(path)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode:
            partial.chmod(mode)  # creating it took the umask off
        partial.replace(path)
    except OSError as error:
        if error.filename not in (None, str(partial), str(path), partial):  # an input's
            raise
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _mode_to_keep(path: Path) -> int | None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise ValueError(f"cannot write {path}: it exists and is no regular file")
    if path.is_symlink():
        return stat.S_IMODE(mode) | stat.S_IWUSR
    if not mode & 0o222 or not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only; remove it, or choose another name")
    return stat.S_IMODE(mode)
