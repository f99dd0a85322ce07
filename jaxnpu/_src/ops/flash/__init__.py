"""The core of every attention operator. It goes through the scores tile by tile, and never holds them all."""
