"""One connection, to SQLite or PostgreSQL, that reopens itself after a fault.

Statements are written in SQLAlchemy Core, compiled once, and run on the driver's own connection. The reason is that
aiosqlite runs every call in another thread, and a trip to that thread costs more than a small statement does.
SQLAlchemy's executor would make four trips for each statement. Here a read makes one, and a write makes none: it is
deferred, and travels with the next statement.
"""

import asyncio
import contextlib
import os
import sqlite3
import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import orjson
from sqlalchemy import URL, ClauseElement, ColumnElement, NullPool, any_, bindparam, func, select
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from proxy.store.errors import StoreError
from proxy.store.postgres_url import PostgresUrl, read_url

# A statement that differs between SQLite and PostgreSQL is a function of the database.
Statement = ClauseElement | Callable[["Database"], ClauseElement]
_Deferred = tuple[str, list[Sequence[Any]]]  # some SQL, and the rows to run it for

MAX_LOCK_WAIT_SECONDS = 5.0
MAX_STATEMENT_SECONDS = 10.0
MAX_CACHED_STATEMENTS = 256
LOCK_RETRY_MILLISECONDS = 3

# A replica that freezes inside a transaction must not keep its locks from the others. This is set in each transaction,
# because a pooler refuses it as a parameter of the connection.
LIMIT_IDLE_TRANSACTION = "SET LOCAL idle_in_transaction_session_timeout = '30s'"

_SQLITE_PRAGMAS = """
    PRAGMA synchronous=FULL;             -- A commit is on disk before it returns.
    PRAGMA secure_delete=ON;             -- What is deleted is overwritten.
    PRAGMA journal_size_limit=16777216;  -- A write-ahead log that once grew shrinks again.
"""


class _Compiled(NamedTuple):
    sql: str
    parameters: list[str]  # their names, in the order of the SQL's placeholders
    constants: dict[str, Any]  # the values that the statement itself gives to some of them


class Database:
    """Where the data is, and how statements differ between the two kinds. `file` is None for PostgreSQL."""

    def __init__(self, location: str, *, statement_seconds: float | None = None) -> None:
        self.file: Path | None = None
        if "://" in location:
            url = read_url(location)
            self.engine = _postgresql_engine(url, statement_seconds or MAX_STATEMENT_SECONDS)
            self.name = url.name
        else:
            self.file = Path(location).absolute()
            self.engine = _sqlite_engine(self.file)
            self.name = str(self.file)
        self.compiled = lru_cache(maxsize=MAX_CACHED_STATEMENTS)(self._compile)

    def insert(self, table: Any) -> Any:
        """An insert that can say what to do on a conflict."""
        if self.file:
            from sqlalchemy.dialects.sqlite import insert as sqlite_insert

            return sqlite_insert(table).inline()
        from sqlalchemy.dialects.postgresql import insert as postgresql_insert

        return postgresql_insert(table).inline()

    def among(self, column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
        """`column IN :name`. The list is one parameter, so that one compiled statement serves lists of any length."""
        if self.file:
            return column.in_(select(func.json_each(bindparam(name)).table_valued("value")))
        return column == any_(bindparam(name))

    def failure(self, error: BaseException) -> StoreError:
        """The first line of the driver's own message. SQLAlchemy's would add the statement and its values."""
        cause = getattr(error, "orig", None) or error
        message = str(cause).partition("\n")[0]
        if not message:
            message = "no answer in time" if isinstance(cause, TimeoutError) else repr(cause)
        if isinstance(cause, ssl.SSLCertVerificationError):
            message += " (sslmode=verify-full and channel_binding=require check the certificate:"
            message += " name the server's authority in the URL, with sslrootcert=FILE)"
        return StoreError(f"{self.name}: {message}")

    @contextlib.contextmanager
    def naming_faults(self) -> Iterator[None]:
        """For work on the engine itself: turns a fault into a StoreError, unless it is one already."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            raise self.failure(error) from error

    def _compile(self, statement: Statement) -> _Compiled:
        clause = statement if isinstance(statement, ClauseElement) else statement(self)
        compiled: Any = clause.compile(dialect=self.engine.dialect)
        constants = {name: bound.effective_value for bound, name in compiled.bind_names.items() if not bound.required}
        return _Compiled(str(compiled), compiled.positiontup, constants)


class Connection:
    """For one task at a time. Every fault raises StoreError and closes the connection; the next use reopens it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._connection: AsyncConnection | None = None
        self._driver: Any = None  # aiosqlite's or asyncpg's own connection
        self._inode: int | None = None  # of the SQLite file when it was opened
        self._has_short_busy_timeout = False
        self._deferred: list[_Deferred] = []

    @property
    def is_open(self) -> bool:
        return self._driver is not None

    async def rows(self, statement: Statement, **values: Any) -> list[Any]:
        sql, parameters, constants = self.database.compiled(statement)
        return await self.run(sql, [values[name] if name in values else constants[name] for name in parameters])

    async def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Run plain SQL, and return its rows."""
        if self.database.file:
            # SQLite has no arrays, so `Database.among` reads a list from JSON.
            values = [orjson.dumps(value).decode() if type(value) is list else value for value in values]
        try:
            driver = self._driver or await self._open()
            if not self.database.file:
                return cast(list[Any], await driver.fetch(sql, *values))
            deferred, self._deferred = self._deferred, []
            return cast(list[Any], await driver.execute_fetchall(sql, _Batch(deferred, values)))
        except Exception as error:
            raise await self._close_after(error) from error

    async def many(self, statement: Statement, rows: Sequence[Sequence[Any]]) -> None:
        """In a transaction, run a statement once for each row. A row's values are in the order of its parameters.

        On SQLite this is deferred to the next statement, which may be the commit. A fault is then raised there.
        """
        sql = self.database.compiled(statement).sql
        if self.database.file:
            self._deferred.append((sql, list(rows)))
            return
        try:
            driver = self._driver or await self._open()
            await driver.executemany(sql, rows)
        except Exception as error:
            raise await self._close_after(error) from error

    async def begin(self) -> None:
        """Begin a transaction that writes."""
        if self.database.file:
            await self._take_sqlite_write_lock()
            return
        try:
            driver = self._driver or await self._open()
            await driver.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {LIMIT_IDLE_TRANSACTION}")
        except Exception as error:
            raise await self._close_after(error) from error

    async def close_if_stale(self) -> None:
        """SQLite would go on writing to a file that was deleted or replaced. PostgreSQL may have been restarted."""
        if self._driver is None:
            return
        file = self.database.file
        is_stale = (inode_of(file) != self._inode) if file else self._driver.is_closed()
        if is_stale:
            await self.close()

    async def close(self) -> None:
        connection, driver = self._connection, self._driver
        self._connection = self._driver = None
        self._has_short_busy_timeout = False
        self._deferred = []
        if driver is not None and not self.database.file:
            driver.terminate()  # A normal close would wait for a server that may be gone.
        if connection is not None:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(MAX_STATEMENT_SECONDS):
                    await connection.close()

    async def _open(self) -> Any:
        if self.database.file:
            self._inode = inode_of(self.database.file)
        self._connection = await self.database.engine.connect()
        driver: Any = (await self._connection.get_raw_connection()).driver_connection
        if self.database.file:
            await driver.executescript(_SQLITE_PRAGMAS)
        self._driver = driver
        return driver

    async def _take_sqlite_write_lock(self) -> None:
        # SQLite's own wait retries at ever longer intervals, so a busy process could keep the lock from the others for
        # seconds. Many short waits give each process its turn.
        if not self._has_short_busy_timeout:
            await self.run(f"PRAGMA busy_timeout={LOCK_RETRY_MILLISECONDS}")
            self._has_short_busy_timeout = True
        deadline = time.monotonic() + MAX_LOCK_WAIT_SECONDS
        while True:
            try:
                await self._driver.execute_fetchall("BEGIN IMMEDIATE")
                return
            except Exception as error:
                if not is_locked(error) or time.monotonic() > deadline:
                    raise await self._close_after(error) from error

    async def _close_after(self, error: Exception) -> StoreError:
        """Close the connection, whose state is unknown after a fault, and return the error to raise."""
        await self.close()
        return self.database.failure(error)


def is_locked(error: Exception) -> bool:
    """Whether SQLite failed only because another connection holds a lock."""
    return "locked" in str(error)


class _Batch(NamedTuple):
    """Passed in place of a statement's values, to carry the deferred statements through aiosqlite."""

    deferred: Sequence[_Deferred]
    values: Sequence[Any]


class _BatchingConnection(sqlite3.Connection):
    """Runs the deferred statements and then the statement itself, in one trip to aiosqlite's thread.

    aiosqlite has no call for this. A trip for each table instead adds about a fifth to the CPU time of a small commit.
    If one statement fails, none after it runs.
    """

    def execute(self, sql: str, values: Any = (), /) -> sqlite3.Cursor:
        if type(values) is not _Batch:
            return super().execute(sql, values)
        for deferred_sql, rows in values.deferred:
            self.executemany(deferred_sql, rows)
        return super().execute(sql, values.values)


def _sqlite_engine(file: Path) -> AsyncEngine:
    # With mode=rw, a file that has vanished is an error. Otherwise it would become a new database with no labels in it.
    url = URL.create("sqlite+aiosqlite", database=file.as_uri(), query={"mode": "rw", "uri": "true"})
    options = {
        "timeout": MAX_LOCK_WAIT_SECONDS,
        "isolation_level": None,
        "cached_statements": MAX_CACHED_STATEMENTS,
        "factory": _BatchingConnection,
    }
    return create_async_engine(url, poolclass=NullPool, connect_args=options)


def _postgresql_engine(url: PostgresUrl, statement_seconds: float) -> AsyncEngine:
    try:
        from proxy.store.postgres import Connector
    except ImportError:
        raise StoreError("PostgreSQL needs the asyncpg package: install Ecluse with its [postgres] extra") from None
    connector = Connector(url, connect_seconds=MAX_LOCK_WAIT_SECONDS, statement_seconds=statement_seconds)
    return create_async_engine("postgresql+asyncpg://", poolclass=NullPool, async_creator=connector.connect)


def inode_of(file: Path) -> int | None:
    try:
        return os.stat(file).st_ino
    except OSError:
        return None
