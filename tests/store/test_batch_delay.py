import asyncio

import pytest

from proxy.store.batch_delay import BatchDelay


@pytest.mark.parametrize(("batch_sizes", "seconds"), [([], 0), ([1], 0), ([3], 2), ([100], 5), ([100, 1], 0)])
async def test_the_wait_follows_the_last_batch_and_is_bounded(monkeypatch, batch_sizes, seconds):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    delay = BatchDelay(seconds_per_item=1, max_seconds=5)
    for size in batch_sizes:
        delay.note(size)
    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "sleep", sleep)
        await delay.wait()
    assert waits == [seconds]
