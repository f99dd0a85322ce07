"""Files. Everything here works on NumPy, and only `load` needs JAX."""
