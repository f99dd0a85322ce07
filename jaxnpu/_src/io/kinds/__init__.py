"""One module for each kind of file. `io/readers.py` lists them."""
