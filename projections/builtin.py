"""The built-in views: those that `verify` checks and `rebuild` remakes."""

from .files import FilesProjection
from .rows import Projection
from .tasks import TaskProjection

BUILT_IN: tuple[Projection, ...] = (TaskProjection(), FilesProjection())
