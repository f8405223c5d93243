"""Keeps work on large inputs off the event loop, so that one large request does not stall all the others.

A thread is not always enough, since only the thread that holds the interpreter's lock runs:

- One long call of C code keeps the lock throughout. `rules/text/slices.py` makes such calls short.
- A turn lets go of the lock some dozens of times, and may wait for another such call each time.
- A thread that lets go of the lock often and briefly, as at each search by RE2 or each pass of the event loop, takes it
  back before any other has woken up.

So long work also pauses now and then: in a thread with a `Pacer`, and on the event loop with `let_others_run`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

# For less text than this, the switch to a thread costs more than the wait that it saves other requests.
MIN_OFFLOAD_CHARS = 24_000
# Parsing, copying and hashing are much quicker than reading text for its meaning.
MIN_OFFLOAD_BYTES = 2 * 1024 * 1024

MAX_UNPAUSED_SECONDS = 0.003
PAUSE_SHARE = 0.4
MIN_PAUSE_SECONDS = 0.001  # The event loop has no shorter timer.
MAX_PAUSE_SECONDS = 0.02  # This is enough for a few ordinary turns.


async def offload_if_large(size_chars: int, work: Callable[[], T]) -> T:
    if size_chars < MIN_OFFLOAD_CHARS:
        return work()
    return await asyncio.to_thread(work)


async def offload_bytes_if_large(size_bytes: int, work: Callable[[], T]) -> T:
    if size_bytes < MIN_OFFLOAD_BYTES:
        return work()
    return await asyncio.to_thread(work)


class Pacer:
    """Pauses a thread between the steps of long work, for a part of the time that it has worked.

    Other requests can then finish, and need not wait for one step after another. The event loop is never paused.
    """

    def __init__(self) -> None:
        self._resumed = time.perf_counter()

    def after(self, result: T) -> T:
        """Takes the result of a step, and gives it back."""
        worked = time.perf_counter() - self._resumed
        if worked > MAX_UNPAUSED_SECONDS:
            if not _is_on_event_loop():
                time.sleep(min(worked * PAUSE_SHARE, MAX_PAUSE_SECONDS))
            self._resumed = time.perf_counter()
        return result


def paced(items: Iterable[T]) -> Iterable[T]:
    """For a loop in work that may be offloaded."""
    return items if _is_on_event_loop() else map(Pacer().after, items)


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def let_others_run() -> None:
    """For long work that must stay on the event loop, between two of its steps."""
    await asyncio.sleep(MIN_PAUSE_SECONDS)


async def feed_in_steps(sink: Callable[[bytes], Awaitable[bool | None]], data: bytes, step_bytes: int) -> bool:
    """Stops and returns True if the sink does, which says that it needs no more."""
    for start in range(0, len(data), step_bytes):
        await let_others_run()
        if await sink(data[start : start + step_bytes]):
            return True
    return False
