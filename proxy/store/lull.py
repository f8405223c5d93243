"""Waiting for a lull. On a busy loop, more requests are about to need the store, and one statement can serve all."""

import asyncio
import time

IDLE_PASS = 0.00005  # seconds: a pass of the loop that is shorter than this ran nothing else


async def lull(most: float) -> None:
    """Returns at once on an idle loop, and after `most` seconds at the latest."""
    last = time.perf_counter()
    end = last + most
    while last < end:
        await asyncio.sleep(0)
        now = time.perf_counter()
        if now - last < IDLE_PASS:
            return
        last = now
