"""Keeps work on large inputs off the event loop, so that one large request does not stall all the others.

A thread is not always enough, since only the thread that holds the interpreter's lock runs:

- One long call of C code keeps the lock throughout. `rules/text/slices.py` makes such calls short.
- A thread that lets go of the lock often and briefly, as at each search by RE2 or each pass of the event loop, takes it
  back before any other has woken up. Such work must pause now and then, with `paced` or `let_others_run`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

# For less text than this, the switch to a thread costs more than the wait that it saves other requests.
MIN_OFFLOAD_CHARS = 24_000
# Parsing, copying and hashing are much quicker than reading text for its meaning.
MIN_OFFLOAD_BYTES = 2 * 1024 * 1024

PAUSE_SECONDS = 0.001
SECONDS_BETWEEN_PAUSES = 0.004


async def offload_if_large(size_chars: int, work: Callable[[], T]) -> T:
    if size_chars < MIN_OFFLOAD_CHARS:
        return work()
    return await asyncio.to_thread(work)


async def offload_bytes_if_large(size_bytes: int, work: Callable[[], T]) -> T:
    if size_bytes < MIN_OFFLOAD_BYTES:
        return work()
    return await asyncio.to_thread(work)


def paced(items: Iterable[T]) -> Iterable[T]:
    """For a loop in work that may be offloaded. It pauses only in a thread, and never on the event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _with_pauses(items)
    return items


def _with_pauses(items: Iterable[T]) -> Iterator[T]:
    resumed = time.perf_counter()
    for item in items:
        if time.perf_counter() - resumed > SECONDS_BETWEEN_PAUSES:
            time.sleep(PAUSE_SECONDS)
            resumed = time.perf_counter()
        yield item


async def let_others_run() -> None:
    """For long work that must stay on the event loop, between two of its steps."""
    await asyncio.sleep(PAUSE_SECONDS)


async def feed_in_steps(sink: Callable[[bytes], Awaitable[bool | None]], data: bytes, step_bytes: int) -> bool:
    """Stops and returns True if the sink does, which says that it needs no more."""
    for start in range(0, len(data), step_bytes):
        await let_others_run()
        if await sink(data[start : start + step_bytes]):
            return True
    return False
