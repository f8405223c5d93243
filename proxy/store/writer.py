"""The single writer, which commits the work of many requests together.

A commit waits for the disk, so it is slow however little it writes. Requests therefore do not write by themselves. Each
submits a *step* (see transaction.py), and one task repeats this while any are waiting:

1. Under load, wait briefly for more steps to arrive (see batch_delay.py).
2. Begin a transaction, and take the waiting steps as one batch.
3. Lock and load what the steps have declared. The locks hold across processes: SQLite has one write lock for the whole
   database, and on PostgreSQL each declared name gets an advisory lock. That makes "judge and record" atomic.
4. Run the steps in order. Each sees the changes of those before it.
5. Commit, check that the database's files are still there (see files.py), and only then give each caller its result.

A step that raises loses only its own changes. A fault of the database fails the whole batch, and all that wait too.
"""

import asyncio
import time
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, TypeVar

from proxy.store import schema
from proxy.store.batch_delay import BatchDelay
from proxy.store.connection import Connection
from proxy.store.errors import StoreError
from proxy.store.files import OpenFiles
from proxy.store.rows import Changes, Event
from proxy.store.transaction import Transaction

T = TypeVar("T")
Step = Callable[[Transaction, Changes], Awaitable[T]]
# A listener is given the log records of each commit, and the seconds that the commit took.
Listener = Callable[[list[Event], float], None]

MAX_WAITING_STEPS = 10_000
MAX_STEPS_PER_BATCH = 128  # This bounds how long other processes wait for the locks.
DELAY_SECONDS_PER_STEP = 0.0005  # This is less than a turn's CPU time, so waiting costs little throughput.
MAX_DELAY_SECONDS = 0.01

_TAKE_ADVISORY_LOCKS = "SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) AS key"


class _Job(NamedTuple):
    step: Step[Any]
    families: Collection[str]
    index_keys: Collection[int]
    locks: Collection[str]
    alone: bool
    future: asyncio.Future[Any]  # It is done early if the caller was cancelled or the step has failed.


class Writer:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.hash_key = b""
        self.listeners: list[Listener] = []
        self._files = OpenFiles(connection)
        self._waiting: deque[_Job] = deque()
        self._delay = BatchDelay(DELAY_SECONDS_PER_STEP, MAX_DELAY_SECONDS)
        self._task: asyncio.Task[None] | None = None

    def submit(
        self,
        step: Step[T],
        families: Collection[str] = (),
        index_keys: Collection[int] = (),
        locks: Collection[str] = (),
        *,
        alone: bool = False,
    ) -> asyncio.Future[T]:
        """The step's result, once its changes are durable. If the caller is cancelled first, the step does not run.

        `families` and `index_keys` are locked and loaded. `locks` are names that are only locked.

        A step that deletes or rewrites rows with its own SQL must run `alone`. In a batch it would miss the rows that
        other steps have not yet written, and its row locks could cause a deadlock.
        """
        if len(self._waiting) >= MAX_WAITING_STEPS:
            raise StoreError(f"{self.connection.database.name}: too many writes are waiting")
        future = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(step, families, index_keys, locks, alone, future))
        if self._task is None:
            self._task = asyncio.create_task(self._work())
        return future

    async def open(self) -> None:
        self._files.check_before_opening()
        # The database may have been replaced, and a new one has a new key.
        self.hash_key = await schema.hash_key(self.connection)
        await self._files.note()

    async def close(self) -> None:
        if self._task is not None:
            await self._task
        await self.connection.close()

    async def _work(self) -> None:
        try:
            while self._waiting:
                await self._delay.wait()
                await self._commit_batch()
        finally:
            self._task = None

    async def _commit_batch(self) -> None:
        started = time.perf_counter()
        jobs: list[_Job] = []
        try:
            await self._begin()
            jobs = self._next_batch()
            self._delay.note(len(jobs))
            transaction = await self._lock_and_load(jobs)
            results = [await _run_step(job, transaction) for job in jobs]
            await transaction.flush()
            await self.connection.run("COMMIT")
            await self._files.check()
        except Exception as error:
            await self._fail_all(jobs, error)
            return
        for job, result in zip(jobs, results, strict=True):
            if not job.future.done():
                job.future.set_result(result)
        seconds = time.perf_counter() - started
        for listener in self.listeners:
            asyncio.get_running_loop().call_soon(listener, transaction.pending.events, seconds)

    async def _begin(self) -> None:
        await self.connection.close_if_stale()
        if not self.connection.is_open:
            await self.open()
        await self._files.check()
        await self.connection.begin()

    def _next_batch(self) -> list[_Job]:
        first = self._waiting.popleft()
        jobs = [first]
        if first.alone:
            return jobs
        while self._waiting and not self._waiting[0].alone and len(jobs) < MAX_STEPS_PER_BATCH:
            jobs.append(self._waiting.popleft())
        return jobs

    async def _lock_and_load(self, jobs: list[_Job]) -> Transaction:
        families = {family for job in jobs for family in job.families}
        index_keys = {key for job in jobs for key in job.index_keys}
        if not self.connection.database.file:
            names = families | {name for job in jobs for name in job.locks}
            lock_keys = index_keys | {zlib.crc32(name.encode()) for name in names}
            if lock_keys:
                # They are taken at once and in order, so that two writers cannot each hold what the other wants.
                await self.connection.run(_TAKE_ADVISORY_LOCKS, [sorted(lock_keys)])
        transaction = Transaction(self.connection)
        await transaction.load(families, index_keys)
        return transaction

    async def _fail_all(self, batch: list[_Job], error: Exception) -> None:
        """The steps that are still waiting fail too. They would only wait as long again to meet the same fault."""
        jobs = [*batch, *self._waiting]
        self._waiting.clear()
        await self.connection.close()  # This rolls the transaction back.
        for job in jobs:
            if not job.future.done():
                job.future.set_exception(StoreError(str(error)))


async def _run_step(job: _Job, transaction: Transaction) -> Any:
    if job.future.done():
        return None
    changes = Changes()
    try:
        result = await job.step(transaction, changes)
        if not job.future.done():
            transaction.absorb(changes)
        return result
    except StoreError:
        raise
    except Exception as error:
        # The fault is the step's own, so the rest of the batch goes on.
        if not job.future.done():
            job.future.set_exception(error)
        return None
