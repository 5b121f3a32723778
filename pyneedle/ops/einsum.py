"""Products written in index notation."""

__all__: list[str] = []
