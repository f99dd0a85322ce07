"""The attention operators. They check their arguments, and hand the work to `flash/`."""
