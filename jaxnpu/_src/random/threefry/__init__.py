"""The threefry stream of `jax.random`, drawn for any window of a tensor."""
