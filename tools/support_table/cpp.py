"""Parses a C++ file into its functions and constants, with the system's preprocessor and tree-sitter."""

import subprocess
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tree_sitter
import tree_sitter_cpp

from tools.support_table.registry import TORCH_VERSION

_PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cpp.language()))
_MACROS = Path(__file__).with_name("macros.h")
_CONTAINERS = ("namespace_definition", "linkage_specification", "declaration_list", "template_declaration")


class Node:
    """A node of the syntax tree. It remembers its parts, since the same code is run many times."""

    def __init__(self, raw: tree_sitter.Node) -> None:
        self._raw = raw
        self.kind = raw.type
        self.has_error = raw.has_error

    @cached_property
    def text(self) -> str:
        return (self._raw.text or b"").decode(errors="replace")

    @cached_property
    def children(self) -> list["Node"]:
        return [Node(child) for child in self._raw.named_children]

    @cached_property
    def fields(self) -> dict[str, "Node"]:
        """The children that the grammar names, such as "condition" and "body"."""
        named = {self._raw.field_name_for_child(i): child for i, child in enumerate(self._raw.children)}
        return {name: Node(child) for name, child in named.items() if name}

    @cached_property
    def declarators(self) -> list["Node"]:
        return [Node(child) for child in self._raw.children_by_field_name("declarator")]

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The plain names in this node, from the left."""
        if self.kind == "identifier":
            return (self.text,)
        return tuple(name for child in self.children for name in child.variables)

    @cached_property
    def name(self) -> str:
        """The last part of a qualified name, without template arguments: `get` for `std::get<0>`."""
        return self.fields["name"].name if "name" in self.fields else self.text

    @cached_property
    def scope(self) -> str:
        """The first part of a qualified name: `std` for `std::get<0>`."""
        return self.fields["scope"].text if "scope" in self.fields else ""

    def has_word(self, *words: str) -> bool:
        """Whether a declaration has a specifier such as `static`."""
        kinds = ("type_qualifier", "storage_class_specifier")
        return any(child.kind in kinds and child.text in words for child in self.children)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    is_written: bool  # a reference through which the function may change the caller's variable
    default: Node | None


@dataclass(frozen=True, eq=False)
class Function:
    """A definition in the file at `path`. One that is private cannot be called from other files."""

    path: str
    parameters: tuple[Parameter, ...]
    result_type: str
    body: Node
    is_private: bool

    def takes(self, count: int) -> bool:
        required = sum(parameter.default is None for parameter in self.parameters)
        return required <= count <= len(self.parameters)


class File:
    """What a file defines at its top level and in namespaces, each by its unqualified name."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.functions: dict[str, list[Function]] = defaultdict(list)
        self.constants: dict[str, list[Node]] = defaultdict(list)
        self.enums: dict[str, dict[str, int]] = {}
        # tree-sitter's grammar lacks `p->operator[](i)`.
        code = _preprocess(text).replace(b"->operator[]", b"->subscript")
        root = Node(_PARSER.parse(code).root_node)
        for node, is_hidden in _top_level(root, is_hidden=False):
            if node.kind == "function_definition":
                self._add_function(node, is_private=is_hidden or node.has_word("static"))
            elif node.kind == "declaration" and _is_constant(node):
                self._add_constants(node)
            elif node.kind == "enum_specifier" and {"name", "body"} <= node.fields.keys():
                self.enums[node.fields["name"].text] = _enumerators(node.fields["body"])

    def _add_function(self, node: Node, *, is_private: bool) -> None:
        declarator = node.fields["declarator"]
        while declarator.kind in ("pointer_declarator", "reference_declarator"):
            declarator = declarator.children[-1]
        is_function = declarator.kind == "function_declarator" and {"type", "body"} <= node.fields.keys()
        if not is_function or declarator.fields["declarator"].kind != "identifier":  # such as a method
            return
        declared = declarator.fields["parameters"].children
        parameters = tuple(_parameter(each) for each in declared if each.text != "void")
        function = Function(self.path, parameters, node.fields["type"].text, node.fields["body"], is_private)
        self.functions[declarator.fields["declarator"].text].append(function)

    def _add_constants(self, node: Node) -> None:
        for declarator in node.declarators:
            if declarator.kind == "init_declarator" and declarator.variables:
                self.constants[declarator.variables[0]].append(declarator.fields["value"])


def included_names(text: str) -> list[str]:
    """Lists the file names, without folders, in a file's quoted `#include` lines."""
    lines = [line for line in text.splitlines() if _is_include(line) and '"' in line]
    return [Path(line.split('"')[1]).name for line in lines]


def _is_include(line: str) -> bool:
    return line.lstrip().startswith("#include")


def _preprocess(text: str) -> bytes:
    # Most headers belong to CANN or PyTorch, and are not at hand.
    source = "\n".join(line for line in text.splitlines() if not _is_include(line))
    command = ["cpp", "-xc++", "-P", "-w", "-undef", "-nostdinc", f"-DCURRENT_VERSION={TORCH_VERSION[1]}"]
    command += ["-imacros", str(_MACROS)]
    # A macro that the preprocessor cannot expand stays as it is, and is then taken as not understood.
    return subprocess.run(command, input=source.encode(), capture_output=True).stdout


def _top_level(node: Node, *, is_hidden: bool) -> Iterator[tuple[Node, bool]]:
    """Yields each declaration, and whether it is in a namespace with no name."""
    for child in node.children:
        if child.kind in _CONTAINERS:
            is_unnamed = child.kind == "namespace_definition" and "name" not in child.fields
            yield from _top_level(child, is_hidden=is_hidden or is_unnamed)
        else:
            yield child, is_hidden


def _is_constant(declaration: Node) -> bool:
    is_list = "type" in declaration.fields and "initializer_list" in declaration.fields["type"].text
    return is_list or declaration.has_word("const", "constexpr")


def _parameter(node: Node) -> Parameter:
    declarator = node.fields.get("declarator")
    type_name = node.fields["type"].text if "type" in node.fields else ""
    if declarator is None or not declarator.variables:
        return Parameter("", type_name, False, node.fields.get("default_value"))
    # In `const T*& p` it is the tensor that is constant, and the pointer can be changed.
    is_constant = node.has_word("const") and "*" not in declarator.text
    is_written = "&" in declarator.text and not is_constant
    return Parameter(declarator.variables[0], type_name, is_written, node.fields.get("default_value"))


def _enumerators(body: Node) -> dict[str, int]:
    """Numbers the names of an enumeration. Gives none if a value is more than a plain number."""
    numbers = {}
    number = 0
    for enumerator in body.children:
        if "value" in enumerator.fields:
            try:
                number = int(enumerator.fields["value"].text)
            except ValueError:
                return {}
        numbers[enumerator.name] = number
        number += 1
    return numbers
