import aiohttp
import pytest

from tests.support.proxies import BANK_POLICY, Bank


@pytest.fixture
def open_bank(site, model, client, stream):
    async def open_bank(policy=BANK_POLICY, **settings):
        return Bank(model, await site.start(policy, **settings), client, stream)

    return open_bank


@pytest.fixture
async def bank(open_bank):
    return await open_bank()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session
