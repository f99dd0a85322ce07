"""The protobuf header of an operator dump, as far as it is needed to find and place the tensors.

The fields are those of hicann/runtime, src/dfx/adump/proto/dump_task.proto.
"""

import functools
from typing import Any

Message = Any  # protobuf makes the classes at run time, with the fields below as attributes

# For each message, the number and the type of each field. A type is a scalar's or a message's name, with "*"
# if the field is repeated. Enums are read as integers.
_MESSAGES = {
    "Shape": {"dim": (1, "*uint64")},
    "Origin": {"format": (4, "int32")},
    "Space": {"size": (3, "uint64")},
    "Input": {
        "data_type": (1, "int32"),
        "format": (2, "int32"),
        "shape": (3, "Shape"),
        "data": (4, "bytes"),
        "size": (5, "uint64"),
        "original_shape": (6, "Shape"),
        "sub_format": (7, "int32"),
        "input_type": (11, "uint32"),
    },
    "Output": {
        "data_type": (1, "int32"),
        "format": (2, "int32"),
        "shape": (3, "Shape"),
        "original_op": (4, "Origin"),
        "data": (5, "bytes"),
        "size": (6, "uint64"),
        "original_shape": (7, "Shape"),
        "sub_format": (8, "int32"),
    },
    "Header": {
        "output": (3, "*Output"),
        "input": (4, "*Input"),
        "buffer": (5, "*Space"),
        "space": (8, "*Space"),
    },
}


def parse_header(data: bytes) -> Message:
    """Parses a header in protobuf's binary form, or in its JSON form, which msprobe writes."""
    if not data.startswith(b"{"):
        return _header_class().FromString(data)
    from google.protobuf import json_format

    empty_header = _header_class()()
    return json_format.Parse(data, empty_header, ignore_unknown_fields=True)


@functools.cache
def _header_class() -> type[Message]:
    """Builds the class of a header from `_MESSAGES`, which spares the package any generated code."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # only dumps need them

    file = descriptor_pb2.FileDescriptorProto(name="dump.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, spelling) in fields.items():
            label = "LABEL_REPEATED" if spelling.startswith("*") else "LABEL_OPTIONAL"
            type_name = spelling.removeprefix("*")
            if type_name in _MESSAGES:
                message.field.add(name=name, number=number, label=label, type_name=f".{type_name}")
            else:
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Header"))
