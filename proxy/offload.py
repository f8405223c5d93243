"""Keeps work on large inputs off the event loop, so that one large request does not stall all the others."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# For less text than this, the switch to a thread costs more than the wait that it saves other requests.
MIN_OFFLOAD_CHARS = 24_000
# Parsing, copying and hashing are much quicker than reading text for its meaning.
MIN_OFFLOAD_BYTES = 2 * 1024 * 1024


async def offload_if_large(size_chars: int, work: Callable[[], T]) -> T:
    if size_chars < MIN_OFFLOAD_CHARS:
        return work()
    return await asyncio.to_thread(work)


async def offload_bytes_if_large(size_bytes: int, work: Callable[[], T]) -> T:
    if size_bytes < MIN_OFFLOAD_BYTES:
        return work()
    return await asyncio.to_thread(work)


async def let_others_run() -> None:
    """For long work that must stay on the event loop, between two of its steps.

    With `sleep(0)`, the loop would take the interpreter's lock back before the store's threads could wake up.
    """
    await asyncio.sleep(0.001)
