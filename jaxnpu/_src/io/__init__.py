"""Files. Everything here works on NumPy. Only `load`, and `save` of a tree, need JAX.

`readers.open_file` chooses one of the readers in `kinds/`, which parses the header and gives `Contents`. What
the caller told of the file, a `Description`, then places each tensor. Data is read only when it is asked
for, a tensor at a time, so `writers.write_file` can convert a checkpoint that is larger than memory.
"""
