"""Evaluates C++ expressions over what little is known. What is not understood is unknown."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tools.support_table import library
from tools.support_table.cpp import Node
from tools.support_table.values import (
    Iterator,
    Marker,
    Tensor,
    TensorList,
    Value,
    Variables,
    binary,
    join,
    join_variables,
    negation,
    truth,
)

if TYPE_CHECKING:
    from tools.support_table.machine import Machine, Trace

# Hidden variables, which are true on a path once it has done the work in that way.
ON_CPU = "#cpu"
ON_LEGACY = "#legacy"

_LITERALS = {"true": True, "false": False, "null": Marker.NULL}
# Functions of these namespaces are not followed: kernels, calls through PyTorch's dispatcher, and libraries.
_FOREIGN_SCOPES = ("l0op", "at", "at_npu", "c10", "c10_npu", "std", "torch", "torch_npu")
_CHANGE_A_CONTAINER = (
    "push_back",
    "emplace_back",
    "emplace",
    "insert",
    "erase",
    "clear",
    "pop_back",
    "assign",
)


class Thrown(Exception):
    """The expression throws, whatever the unknown values are."""


class Expressions:
    """Evaluates the expressions of one call of a function in the file at `path`.

    Attributes:
      is_guessing: whether the last branch was taken without knowing its condition. A check that fails
        there is about some other argument, and says nothing of the element type.
    """

    def __init__(self, machine: "Machine", path: str, trace: "Trace") -> None:
        self.machine = machine
        self.path = path
        self.trace = trace
        self.is_guessing = True

    def value(self, node: Node, variables: Variables) -> Value:
        """Evaluates a node, and updates `variables` with its effects."""
        fields = node.fields
        match node.kind:
            case "identifier" if node.text in variables:
                return variables[node.text]
            case "identifier" | "qualified_identifier":
                return self.machine.constant(node.text, self.path)
            case "call_expression":
                return self._call(fields["function"], fields["arguments"].children, variables)
            case "binary_expression":
                return self._binary(node, variables)
            case "parenthesized_expression":
                return self.value(node.children[0], variables)
            case "unary_expression" if fields["operator"].text == "!":
                return negation(self.value(fields["argument"], variables))
            case "conditional_expression":
                return self._conditional(node, variables)
            case "assignment_expression":
                return self._assign(node, variables)
            case "update_expression" | "lambda_expression":
                self._forget_assigned(node, variables)
            case "pointer_expression":
                return self._pointer(fields["operator"].text, fields["argument"], variables)
            case "field_expression":
                return library.method(self.value(fields["argument"], variables), fields["field"].name, [])
            case "subscript_expression":
                owner = self.value(fields["argument"], variables)
                return owner.item if isinstance(owner, TensorList) else None
            case "initializer_list":
                return tuple(self.value(item, variables) for item in node.children)
            case "compound_literal_expression":
                return self.value(fields["value"], variables)
            case "argument_list" if len(node.children) == 1:  # a copy, but `vector<int> v(3)` is none
                value = self.value(node.children[0], variables)
                return None if isinstance(value, int) else value
            case "number_literal":
                digits = node.text.rstrip("uUlL")
                return int(digits) if digits.isdecimal() else None
            case "string_literal":
                return node.text.strip('"')
            case kind if kind in _LITERALS:
                return _LITERALS[kind]
            case _:
                for child in node.children:
                    self.value(child, variables)
        return None

    def _binary(self, node: Node, variables: Variables) -> Value:
        sign = node.fields["operator"].text
        left = self.value(node.fields["left"], variables)
        if sign not in ("&&", "||"):
            return binary(sign, left, self.value(node.fields["right"], variables))
        decisive = sign == "||"
        if truth(left) is decisive:
            return decisive
        if truth(left) is not None:
            return truth(self.value(node.fields["right"], variables))
        right = self._either([node.fields["right"], None], variables)
        return decisive if all(truth(value) is decisive for value in right) else None

    def _conditional(self, node: Node, variables: Variables) -> Value:
        condition = truth(self.value(node.fields["condition"], variables))
        branches = [node.fields.get("consequence"), node.fields["alternative"]]
        if condition is not None:
            branches = branches[:1] if condition else branches[1:]
        return join(self._either(branches, variables) or [None])

    def _either(self, branches: list[Node | None], variables: Variables) -> list[Value]:
        """Evaluates alternatives of which one runs, and gives the values of those that do not throw."""
        values = []
        paths = []
        for branch in branches:
            path = dict(variables)
            try:
                if branch is not None:
                    values.append(self.value(branch, path))
            except Thrown:
                continue
            paths.append(path)
        merged = join_variables(paths)
        if merged is None:
            raise Thrown
        variables.update(merged)
        return values

    def _assign(self, node: Node, variables: Variables) -> Value:
        target = node.fields["left"]
        value = self.value(node.fields["right"], variables)
        if target.kind == "identifier" and target.text in variables and node.fields["operator"].text == "=":
            variables[target.text] = value
            return value
        _forget(target, variables)
        return None

    def _forget_assigned(self, node: Node, variables: Variables) -> None:
        """Forgets whatever a node may assign, without running it."""
        if node.kind in ("assignment_expression", "update_expression"):
            _forget(node.children[0], variables)
        for child in node.children:
            self._forget_assigned(child, variables)

    def _pointer(self, sign: str, operand: Node, variables: Variables) -> Value:
        value = self.value(operand, variables)
        if isinstance(value, Iterator):
            return value.items[0] if sign == "*" else None
        if sign == "&" and not isinstance(value, tuple):  # whoever gets the address may write there
            _forget(operand, variables)
            return None
        return value

    def _call(self, callee: Node, arguments: list[Node], variables: Variables) -> Value:
        values = [self.value(argument, variables) for argument in arguments]
        if callee.kind == "field_expression":
            return self._method(callee.fields["argument"], callee.fields["field"].name, values, variables)
        if callee.name == "failure":
            if not self.is_guessing:
                self.trace.failed_in.add(self.path)
            return None
        if callee.name == "launch":
            if not self.machine.launch(str(values[0]), values[1:], self.trace):
                raise Thrown
            return None
        if callee.scope == "acl_op":
            self._mark(ON_LEGACY, variables)
            return None
        if callee.name in self.machine.models and callee.name not in variables:
            return self.machine.model(callee.name, values, self.trace)
        if callee.scope in _FOREIGN_SCOPES or callee.name in variables:
            overloads = []
        else:
            overloads = self.machine.overloads(callee.name, values, self.path)
        if not overloads:
            # It may take a number or a flag by reference, and change it.
            for argument, value in zip(arguments, values, strict=True):
                if argument.kind == "identifier" and isinstance(value, int):
                    _forget(argument, variables)
            return None

        result = self.machine.call(overloads, values, self.trace)
        if result is None:
            raise Thrown
        variables.update(dict.fromkeys(result.marks, True))
        for position, value in result.written.items():
            _forget(arguments[position], variables)
            if arguments[position].text in variables:
                variables[arguments[position].text] = value
        return result.value

    def _method(self, owner_node: Node, name: str, values: list[Value], variables: Variables) -> Value:
        owner = self.value(owner_node, variables)
        if name in ("GetSocVersion", "GetCurNpuArch"):
            return self.machine.platform(name)
        if name in _CHANGE_A_CONTAINER:
            _forget(owner_node, variables)
        if not isinstance(owner, Tensor):
            return library.method(owner, name, values)
        if name == "cpu" or (name == "to" and values[:1] in (["cpu"], [Marker.CPU])):
            if owner.dtype is not None:  # it is the data, and not just some lengths
                self._mark(ON_CPU, variables)
            return None
        if name == "SetDataType":  # other pointers to this tensor would not see it
            self.trace.is_unreliable = True
        if name.endswith("_") or name == "SetViewShape":  # such as resize_
            for variable in owner_node.variables[:1]:
                if variables.get(variable) == owner:
                    variables[variable] = replace(owner, rank=None, has_elements=False)
        return library.method(owner, name, values)

    def _mark(self, mark: str, variables: Variables) -> None:
        variables[mark] = True
        self.trace.left_aclnn_in.add(self.path)


def _forget(node: Node, variables: Variables) -> None:
    """Forgets the variables that are written through a node such as `x`, `x.field[i]` or `std::tie(x, y)`."""
    is_call = node.kind == "call_expression"
    for name in node.variables if is_call else node.variables[:1]:
        if name in variables:
            variables[name] = None
