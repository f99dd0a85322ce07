"""The operators of the family "recurrent"."""

__all__: list[str] = []
