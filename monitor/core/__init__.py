"""The engine and its parts. No I/O, clock or global state."""
