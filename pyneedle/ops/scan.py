"""Running sums and counts."""

__all__: list[str] = []
