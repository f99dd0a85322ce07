"""The operators of the family "caches"."""

__all__: list[str] = []
