"""Say why a rule has the value that it has, by the values that it compared."""

import ast
from typing import Any

from stateledger.eventstore.values import printable, show

from .compiler import Rule
from .runtime import MAX_WORK, RuleError, Scope

_SYMBOLS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
}


def explain(rule: Rule, scope: Scope) -> str:
    """Such as `"ann" != "ann" is false`. The command's budget is left as it was."""
    work_left, scope.work_left = scope.work_left, MAX_WORK
    try:
        return _explain(rule, rule.tree, scope)
    except (RuleError, KeyError, TypeError):
        return "its values can't be shown"
    finally:
        scope.work_left = work_left


def _explain(rule: Rule, node: ast.expr, scope: Scope) -> str:
    def value(part: ast.expr) -> Any:
        return rule.compile(part)(scope)

    match node:
        case ast.BoolOp(op, parts):
            # One part decides if it ends the evaluation early; else all of them do.
            for part in parts:
                if bool(value(part)) == isinstance(op, ast.Or):
                    return _explain(rule, part, scope)
            return "; ".join(_explain(rule, part, scope) for part in parts)
        case ast.UnaryOp(ast.Not(), part):
            return _explain(rule, part, scope)
        case ast.IfExp(test, body, orelse):
            return _explain(rule, body if value(test) else orelse, scope)
        case ast.Compare(left, [ast.Is() | ast.IsNot()]):
            return f"{printable(ast.unparse(left))} is {show(value(left))}"
        case ast.Compare(left, ops, operands):
            words = [show(value(left))]
            for comparison, operand in zip(ops, operands, strict=True):
                words += [_SYMBOLS[type(comparison)], show(value(operand))]
            return f"{' '.join(words)} is {show(value(node))}"
        case ast.Call(ast.Name("all" | "any" as name), [ast.GeneratorExp(test, [loop])]):
            deciding = test if name == "any" else ast.UnaryOp(ast.Not(), test)
            only_deciding = ast.comprehension(loop.target, loop.iter, [*loop.ifs, deciding], 0)
            if items := value(ast.ListComp(loop.target, [only_deciding])):
                verdict = f"is {show(name == 'any')} for {ast.unparse(loop.target)} ="
                return f"{printable(ast.unparse(test))} {verdict} {show(items[0])}"
    return f"{printable(ast.unparse(node))} is {show(value(node))}"
