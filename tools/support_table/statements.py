"""Runs C++ statements. An unknown condition takes both branches, and paths are merged where they meet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from tools.support_table.cpp import Node
from tools.support_table.expressions import Expressions, Thrown
from tools.support_table.values import (
    FAILURE,
    SUCCESS,
    TensorList,
    Value,
    Variables,
    equal,
    join_variables,
    truth,
)

_SIMPLE = ("expression_statement", "declaration", "return_statement")
_WITHOUT_EFFECT = ("using_declaration", "alias_declaration", "type_definition", "static_assert_declaration")
Kind = Literal["return", "break", "continue"]


@dataclass(frozen=True)
class Jump:
    """A path that has left its place, and waits for the function, loop or switch that takes it."""

    kind: Kind
    variables: Variables
    value: Value = None


class Statements:
    """Runs the body of one call. Its methods give the variables afterwards, or None if no path gets there."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.jumps: list[Jump] = []
        # For each open scope: the names that it declares, and the outer variables that those hide.
        self._scopes: list[tuple[list[str], Variables]] = []

    def run(self, node: Node, variables: Variables) -> Variables | None:
        try:
            return self._run(node, variables)
        except Thrown:
            return None

    def _run(self, node: Node, variables: Variables) -> Variables | None:
        match node.kind:
            case kind if kind in _SIMPLE and node.has_error:
                return self._not_understood(variables)
            case "compound_statement":
                return self._scoped(lambda: self._sequence(node.children, variables))
            case "expression_statement" if _is_macro_call(node):
                self.jumps.append(Jump("return", dict(variables)))
            case "expression_statement":
                self.expressions.value(node, variables)
            case "declaration":
                self._declaration(node, variables)
            case "if_statement":
                return self._scoped(lambda: self._if(node, variables))
            case "switch_statement":
                return self._scoped(lambda: self._switch(node, variables))
            case "for_statement" | "for_range_loop" | "while_statement" | "do_statement":
                return self._scoped(lambda: self._loop(node, variables))
            case "return_statement":
                value = self.expressions.value(node.children[0], variables) if node.children else None
                self.jumps.append(Jump("return", variables, value))
                return None
            case "break_statement" | "continue_statement":
                self.jumps.append(Jump("break" if node.kind == "break_statement" else "continue", variables))
                return None
            case "throw_statement":
                return None
            case kind if kind not in _WITHOUT_EFFECT:
                return self._not_understood(variables)
        return variables

    def _not_understood(self, variables: Variables) -> Variables:
        """Assumes the worst of a statement: it may return anything, or change any variable."""
        self.jumps.append(Jump("return", dict.fromkeys(variables)))
        return dict.fromkeys(variables)

    def _sequence(self, nodes: list[Node], variables: Variables | None) -> Variables | None:
        for node in nodes:
            if variables is not None:
                variables = self.run(node, variables)
        return variables

    def _scoped(self, body: Callable[[], Variables | None]) -> Variables | None:
        """Runs `body` in a scope, whose variables then vanish from every path that leaves it."""
        first_jump = len(self.jumps)
        self._scopes.append(([], {}))
        try:
            after = body()
        finally:
            declared, hidden = self._scopes.pop()
        for variables in [after, *(jump.variables for jump in self.jumps[first_jump:])]:
            if variables is not None:
                for name in declared:
                    variables.pop(name, None)
                variables.update(hidden)
        return after

    def _declare(self, name: str, value: Value, variables: Variables) -> None:
        declared, hidden = self._scopes[-1]
        if name in variables and name not in declared:
            hidden[name] = variables[name]
        declared.append(name)
        variables[name] = value

    def _declaration(self, node: Node, variables: Variables) -> None:
        for declarator in node.declarators:
            value = None
            if declarator.kind == "init_declarator":
                value = self.expressions.value(declarator.fields["value"], variables)
                declarator = declarator.fields["declarator"]
            if value == () and not node.has_word("const"):  # an empty container that is yet to be filled
                value = None
            is_unpacked = "[" in declarator.text
            for name in declarator.variables if is_unpacked else declarator.variables[:1]:
                self._declare(
                    name, None if is_unpacked and len(declarator.variables) > 1 else value, variables
                )

    def _condition(self, clause: Node, variables: Variables) -> Value:
        if clause.kind != "condition_clause":
            return self.expressions.value(clause, variables)
        if clause.has_error or "initializer" in clause.fields or clause.fields["value"].kind == "declaration":
            self._not_understood(variables)
            variables.update(dict.fromkeys(variables))
            return None
        return self.expressions.value(clause.fields["value"], variables)

    def _if(self, node: Node, variables: Variables) -> Variables | None:
        condition = truth(self._condition(node.fields["condition"], variables))
        branches = {True: [node.fields["consequence"]], False: []}
        if "alternative" in node.fields:
            branches[False] = node.fields["alternative"].children
        if condition is not None:
            if node.fields["condition"].variables:  # a plain `false` is no news about the type
                self.expressions.is_guessing = False
            return self._sequence(branches[condition], variables)
        paths = []
        for outcome, branch in branches.items():
            path = dict(variables)
            _assume(node.fields["condition"], outcome, path)
            self.expressions.is_guessing = True
            paths.append(self._sequence(branch, path))
        self.expressions.is_guessing = True
        return join_variables(paths)

    def _switch(self, node: Node, variables: Variables) -> Variables | None:
        subject = self._condition(node.fields["condition"], variables)
        cases = node.fields["body"].children
        if any(case.kind != "case_statement" for case in cases):
            return self._not_understood(variables)
        matches = {
            case: equal(subject, self.expressions.value(case.fields["value"], variables))
            for case in cases
            if "value" in case.fields
        }
        is_matched = True in matches.values()
        first_jump = len(self.jumps)
        falling = None
        for case in cases:
            may_start = matches.get(case, True) is not False if not is_matched else matches.get(case) is True
            if may_start:
                self.expressions.is_guessing = not is_matched and None in matches.values()
                falling = join_variables([falling, variables])
            falling = self._sequence(case.children[1:] if case in matches else case.children, falling)
        has_default = len(matches) < len(cases)
        skipping = None if is_matched or has_default else variables
        return join_variables([falling, skipping, *self._take("break", first_jump)])

    def _loop(self, node: Node, variables: Variables) -> Variables | None:
        """Runs the first round, which may be certain, and then more until they bring nothing new."""
        first_jump = len(self.jumps)
        if "initializer" in node.fields:
            start = node.fields["initializer"]
            if start.kind == "declaration":
                self._declaration(start, variables)
            else:
                self.expressions.value(start, variables)
        leaving: list[Variables | None] = []
        at_head = self._round(node, variables, leaving, is_first=True)
        while at_head is not None:
            after = self._round(node, dict(at_head), leaving, is_first=False)
            merged = join_variables([at_head, after])
            if merged == at_head:
                break
            at_head = merged
        return join_variables(leaving + self._take("break", first_jump))

    def _round(
        self, loop: Node, variables: Variables, leaving: list[Variables | None], *, is_first: bool
    ) -> Variables | None:
        """Runs one round of a loop. The path on which the loop ends instead is added to `leaving`."""
        if loop.kind == "for_range_loop":
            items = self.expressions.value(loop.fields["right"], variables)
            item = items.item if isinstance(items, TensorList) else None
            goes_on = True if item and is_first else None
            for name in loop.fields["declarator"].variables:
                self._declare(name, item, variables)
        elif "condition" not in loop.fields or (loop.kind == "do_statement" and is_first):
            goes_on = True
        else:
            try:
                goes_on = truth(self._condition(loop.fields["condition"], variables))
            except Thrown:
                return None
        if goes_on is not True:
            leaving.append(dict(variables))
        if goes_on is False:
            return None
        first_jump = len(self.jumps)
        after = self.run(loop.fields["body"], variables)
        after = join_variables([after, *self._take("continue", first_jump)])
        if after is not None and "update" in loop.fields:
            self.expressions.value(loop.fields["update"], after)
        return after

    def _take(self, kind: Kind, first_jump: int) -> list[Variables | None]:
        """Takes the paths that have jumped in one way, since some point."""
        recent = self.jumps[first_jump:]
        self.jumps[first_jump:] = [jump for jump in recent if jump.kind != kind]
        return [jump.variables for jump in recent if jump.kind == kind]


def _is_macro_call(statement: Node) -> bool:
    """Whether a statement is a macro that `macros.h` lacks. CANN's many ways to log an error are known."""
    if not statement.children or statement.children[0].kind != "call_expression":
        return False
    name = statement.children[0].fields["function"].text
    return name.isupper() and not name.startswith("OP_LOGE")


def _assume(condition: Node, outcome: bool, variables: Variables) -> None:
    """Learns from `status != ACLNN_SUCCESS` that the status is a failure, so that returning it is one."""
    while condition.kind in ("condition_clause", "parenthesized_expression", "unary_expression"):
        outcome ^= condition.kind == "unary_expression" and condition.text.startswith("!")
        condition = condition.children[-1]
    if condition.kind != "binary_expression" or condition.fields["right"].text != "ACLNN_SUCCESS":
        return
    status = condition.fields["left"].text
    sign = condition.fields["operator"].text
    if status in variables and sign in ("==", "!="):
        variables[status] = SUCCESS if outcome == (sign == "==") else FAILURE
