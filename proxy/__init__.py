"""Everything that touches the world. It imports `rules`, never the reverse."""
