"""The operators of the family "experts"."""

__all__: list[str] = []
