"""Files. Everything here works on NumPy. Only `load`, and `save` of a tree, need JAX."""
