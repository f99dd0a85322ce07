"""Writers of Ascend's files for the tests. The protobuf is encoded here, by its wire format."""

import collections
import sys
import types
from unittest import mock

import numpy as np

from tests.support import needs_torch

DUMP_TYPES = {"float32": 1, "float16": 2, "int8": 3, "uint8": 4, "int32": 7, "int64": 8, "bfloat16": 27}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value) if value else b""


def entry(data, format=2, logical=None, *, spare=0, **overrides):
    payload = data.tobytes() + b"\xee" * spare
    facts = {"dtype": DUMP_TYPES.get(data.dtype.name), "storage": data.shape, "size": len(payload)}
    facts |= {"format": format, "logical": logical, "groups": 0, "origin": None, "kind": 0}
    return facts | {"payload": payload} | overrides


def dump(inputs=(), outputs=(), *, workspace=b"", inline=False, packed=True):
    def shape(number, sizes):
        if sizes is None:
            return b""
        listed = (
            field(1, b"".join(map(varint, sizes))) if packed else b"".join(b"\x08" + varint(n) for n in sizes)
        )
        return field(number, listed if sizes else b"")

    def tensor(e, is_output):
        message = field(1, e["dtype"]) + field(2, e["format"]) + shape(3, e["storage"])
        if is_output and e["origin"] is not None:
            message += field(4, field(1, b"conv") + field(4, e["origin"]))
        message += field(4 + is_output, e["payload"]) if inline else field(5 + is_output, e["size"])
        message += shape(6 + is_output, e["logical"]) + field(7 + is_output, e["groups"])
        return field(4 - is_output, message + field(11, e["kind"]))

    header = field(1, b"1.0" if inline else b"2.0") + field(2, 1_700_000_000_000_000)
    header += b"".join(tensor(e, True) for e in outputs) + b"".join(tensor(e, False) for e in inputs)
    header += field(6, b"op") + (field(8, field(3, len(workspace))) if workspace else b"")
    if inline:
        return header
    proper, bare = ([e["payload"] for e in inputs if (e["kind"] == 1) == late] for late in (False, True))
    body = [*proper, *(e["payload"] for e in outputs), workspace, *bare]
    return len(header).to_bytes(8, "little") + header + b"".join(body)


def atb(data, format=2, dtype=1, dims=None):
    sizes = ",".join(map(str, data.shape if dims is None else dims))
    lines = f"$Version=1.0\n$Object.Count=1\n$Object.Length={data.nbytes}\nformat={format}\ndtype={dtype}\n"
    return f"{lines}dims={sizes}\n$Object.data=0,{data.nbytes}\n$End=1\n".encode() + data.tobytes()


class _Reduced:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def _arguments(t):
    return (
        t._typed_storage(),
        t.storage_offset(),
        tuple(t.shape),
        t.stride(),
        False,
        collections.OrderedDict(),
    )


def with_keys(t, format, base, origin="ND"):
    """A tensor as torch_npu 2.1 pickles it."""
    sizes = "".join(f"/{size}" for size in base)
    keys = [
        f"base_sizes_{sizes}/",
        f"storage_sizes_{sizes}/",
        f"origin_format_/{origin}",
        f"npu_format_/{format}",
    ]
    return _Reduced(needs_torch()._utils._rebuild_tensor_v2, (*_arguments(t), dict.fromkeys(keys, True)))


def _named(module, name):
    def function(*arguments):
        raise AssertionError("only its name is saved")

    function.__module__, function.__qualname__ = module, name
    return function


_REBUILD = _named("torch_npu.utils.storage", "_rebuild_npu_tensor")
_FORMAT = _named("torch_npu.npu._format", "Format")


def with_rebuilder(t, format, as_enum=False):
    """A tensor as torch_npu 2.7 pickles it."""
    return _Reduced(_REBUILD, (*_arguments(t), _Reduced(_FORMAT, (format,)) if as_enum else format))


def as_parameter(reduced):
    return _Reduced(needs_torch()._utils._rebuild_parameter, (reduced, True, collections.OrderedDict()))


def save_from_npu(items, path):
    torch = needs_torch()
    modules = {f.__module__: types.SimpleNamespace(**{f.__qualname__: f}) for f in (_REBUILD, _FORMAT)}
    with (
        mock.patch.dict(sys.modules, modules | {"torch_npu": types.SimpleNamespace()}),
        mock.patch("torch.serialization.location_tag", lambda storage: "npu:0"),
    ):
        torch.save(items, path)


def channels_by_formula(x, c0=16):
    """NC1HWC0, by placing each channel."""
    n, c, h, w = x.shape
    tiles = np.zeros((n, -(-c // c0), h, w, c0), x.dtype)
    for at in range(c):
        tiles[:, at // c0, :, :, at % c0] = x[:, at]
    return tiles
