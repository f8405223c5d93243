"""Tables, the single writer and queries: the only SQL."""
