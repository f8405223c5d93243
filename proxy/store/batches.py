"""Several statements in one hop to aiosqlite's thread. A hop costs more than a small statement does."""

import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple


class Batch(NamedTuple):
    """Stands in place of a statement's values."""

    earlier: Sequence[tuple[str, Sequence[Any]]]  # run first; if one fails, nothing after it runs
    values: Sequence[Any]


class BatchingConnection(sqlite3.Connection):
    def execute(self, sql: str, values: Any = (), /) -> sqlite3.Cursor:
        if type(values) is not Batch:
            return super().execute(sql, values)
        for earlier in values.earlier:
            super().execute(*earlier)
        return super().execute(sql, values.values)
