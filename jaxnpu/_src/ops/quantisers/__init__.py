"""The operators that make quantised data, and read it back."""
