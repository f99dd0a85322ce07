"""The operators of the family "attention"."""

__all__: list[str] = []
