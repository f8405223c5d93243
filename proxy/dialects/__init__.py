"""Bytes to neutral messages and calls, and back: no I/O, no policy."""
