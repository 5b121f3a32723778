"""Padding, repeating, rolling and triangles."""

__all__: list[str] = []
