"""How long the reader and the writer wait for more work to join a batch, as with PostgreSQL's `commit_delay`.

A batch costs nearly the same however little is in it, so under load a short wait saves CPU. The size of the last batch
shows the load. A lone client makes batches of one, and so waits at most once, after a busy time.
"""

import asyncio


class BatchDelay:
    def __init__(self, seconds_per_item: float, max_seconds: float) -> None:
        self._seconds_per_item = seconds_per_item
        self._max_seconds = max_seconds
        self._seconds = 0.0

    def note(self, batch_size: int) -> None:
        self._seconds = min((batch_size - 1) * self._seconds_per_item, self._max_seconds)

    async def wait(self) -> None:
        await asyncio.sleep(self._seconds)
