"""Norms of vectors."""

__all__: list[str] = []
