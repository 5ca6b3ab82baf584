"""The rule language: a small, total subset of Python expressions. See specs/rules.md."""

from .compiler import Names, Rule, define
from .explanation import explain
from .runtime import LANGUAGE_VERSION, MAX_WORK, RuleError, Scope, charge, describe_failure

__all__ = [
    "LANGUAGE_VERSION",
    "MAX_WORK",
    "Names",
    "Rule",
    "RuleError",
    "Scope",
    "charge",
    "define",
    "describe_failure",
    "explain",
]
