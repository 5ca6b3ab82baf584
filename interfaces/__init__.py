"""The ways in for people and other programs. Each parses, calls and renders."""

__all__: list[str] = []
