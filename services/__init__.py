"""Services drive the built-in machines against the outside world. Import each by its module."""

__all__: list[str] = []
