"""The formats in which an NPU stores an array, and the conversions between them and plain order."""
