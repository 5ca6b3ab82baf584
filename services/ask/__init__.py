"""Asking a person: durable questionnaires, and the vault that keeps their result tokens."""

from .client import Questionnaires
from .records import Asked, Result, Status
from .remote import RemoteQuestionnaires
from .templates import validate_template
from .vault import Vault, open_vault

__all__ = [
    "Asked",
    "Questionnaires",
    "RemoteQuestionnaires",
    "Result",
    "Status",
    "Vault",
    "open_vault",
    "validate_template",
]
