"""The operators of the family "inference"."""

__all__: list[str] = []
