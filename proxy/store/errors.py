"""How the store fails. Kept apart so that a command can catch these without loading SQLAlchemy."""


class StoreError(Exception):
    """The database cannot do what was asked. The message names the cause, and never a password."""


class NoDatabase(StoreError):
    """No server has made the database yet."""
