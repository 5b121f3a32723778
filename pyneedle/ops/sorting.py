"""Sorting and top-k."""

__all__: list[str] = []
