"""Element types, shapes, and the array libraries. Everything else stands on this room."""
