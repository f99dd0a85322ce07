"""The operators of the family "products"."""

__all__: list[str] = []
