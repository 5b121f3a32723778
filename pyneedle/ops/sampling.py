"""Drawing from distributions that a tensor gives."""

__all__: list[str] = []
