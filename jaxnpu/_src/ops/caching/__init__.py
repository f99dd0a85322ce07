"""The operators that write to caches of keys and values, and read from them."""
