"""The operators of the family "quantisers"."""

__all__: list[str] = []
