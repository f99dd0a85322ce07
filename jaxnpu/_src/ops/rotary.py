"""The operators of the family "rotary"."""

__all__: list[str] = []
