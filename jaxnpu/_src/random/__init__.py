"""Random numbers: the slice plan, the two ciphers and their distributions."""
