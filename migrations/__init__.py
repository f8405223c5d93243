"""Alembic's migrations, applied at start. A released one is never edited."""
