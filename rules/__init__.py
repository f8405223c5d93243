"""The decision, as pure functions: no I/O, no clock, no HTTP, no SQL, no wire format."""
