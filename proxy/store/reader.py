"""Runs reads on one connection, and lets look-ups that wait at the same time share one statement.

Callers put their reads in a queue, and one task works through it. When it takes a look-up by key, it also takes the
other waiting look-ups that use the same statement. It runs the statement once for all their keys, and hands each caller
the rows of its own keys. So a hundred requests that each need their conversation cost one round trip.

Because the reader's own task runs the statements, a caller that is cancelled never leaves one half done.
"""

import asyncio
from collections import deque
from collections.abc import Collection
from typing import Any, NamedTuple

from proxy.store.batch_delay import BatchDelay
from proxy.store.connection import Connection, Statement
from proxy.store.errors import StoreError

MAX_WAITING_READS = 10_000
DELAY_SECONDS_PER_READ = 0.0002
MAX_DELAY_SECONDS = 0.003
MAX_KEYS_PER_READ = 4096  # This keeps each statement short, so that large look-ups take turns with small ones.


class _Read(NamedTuple):
    statement: Statement
    keys: Collection[Any] | None  # None unless it is a look-up by key
    values: dict[str, Any]
    future: asyncio.Future[list[Any]]  # It is done early if the caller was cancelled.


class Reader:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._waiting: deque[_Read] = deque()
        self._delay = BatchDelay(DELAY_SECONDS_PER_READ, MAX_DELAY_SECONDS)
        self._task: asyncio.Task[None] | None = None

    def rows(self, statement: Statement, **values: Any) -> asyncio.Future[list[Any]]:
        return self._submit(statement, None, values)

    def look_up(self, statement: Statement, keys: Collection[Any]) -> asyncio.Future[list[Any]]:
        """The rows whose first column is one of these distinct keys. The statement's one parameter is `keys`."""
        return self._submit(statement, keys, {})

    async def close(self) -> None:
        if self._task is not None:
            await self._task
        await self.connection.close()

    def _submit(
        self, statement: Statement, keys: Collection[Any] | None, values: dict[str, Any]
    ) -> asyncio.Future[list[Any]]:
        if len(self._waiting) >= MAX_WAITING_READS:
            raise StoreError(f"{self.connection.database.name}: too many reads are waiting")
        future = asyncio.get_running_loop().create_future()
        self._waiting.append(_Read(statement, keys, values, future))
        if self._task is None:
            self._task = asyncio.create_task(self._work())
        return future

    async def _work(self) -> None:
        has_just_failed = False
        try:
            while self._waiting:
                await self._delay.wait()
                batch = self._next_batch()
                self._delay.note(len(batch))
                try:
                    await self._answer(batch)
                    has_just_failed = False
                except Exception as error:
                    # One fault may be the statement's own. After a second, each waiting read would only meet it too.
                    if has_just_failed:
                        batch += self._waiting
                        self._waiting.clear()
                    _fail(batch, error)
                    has_just_failed = True
        finally:
            self._task = None

    def _next_batch(self) -> list[_Read]:
        """The oldest read, and the look-ups that can share its statement. The others keep their order."""
        first = self._waiting.popleft()
        batch = [first]
        if first.keys is None:
            return batch
        room = MAX_KEYS_PER_READ - len(first.keys)
        for _ in range(len(self._waiting)):
            read = self._waiting.popleft()
            if read.statement is first.statement and read.keys is not None and len(read.keys) <= room:
                room -= len(read.keys)
                batch.append(read)
            else:
                self._waiting.append(read)
        return batch

    async def _answer(self, batch: list[_Read]) -> None:
        await self.connection.close_if_stale()
        first = batch[0]
        if first.keys is not None:
            await self._answer_look_ups(batch)
        elif not first.future.done():
            _set_result(first, await self.connection.rows(first.statement, **first.values))

    async def _answer_look_ups(self, batch: list[_Read]) -> None:
        all_keys = {key for read in batch for key in read.keys or ()}
        rows_by_key: dict[Any, list[Any]] = {}
        for row in await self.connection.rows(batch[0].statement, keys=list(all_keys)):
            rows_by_key.setdefault(row[0], []).append(row)
        for read in batch:
            rows = []
            for key in read.keys or ():
                if key in rows_by_key:
                    rows += rows_by_key[key]
            _set_result(read, rows)


def _fail(reads: list[_Read], error: Exception) -> None:
    for read in reads:
        if not read.future.done():
            read.future.set_exception(StoreError(str(error)))


def _set_result(read: _Read, rows: list[Any]) -> None:
    if not read.future.done():
        read.future.set_result(rows)
