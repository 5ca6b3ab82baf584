"""Fold events into views, and keep, rebuild and check them."""

from .rows import Projection, Rows
from .tasks import list_tasks, show_task
from .views import View, read_view

__all__ = ["Projection", "Rows", "View", "list_tasks", "read_view", "show_task"]
