"""Bytes on disk for each call, and what it costs `forget` to rebuild an SQLite file.

python -m benchmarks.sizing [postgresql://... of an empty database]
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web
from sqlalchemy import func, select

from proxy.config.load import loads
from proxy.server.server import running
from proxy.store.queries import erasure
from proxy.store.rows import Event

CONVERSATIONS, CALLS, CLIENTS = 100, 5, 10
TOOLS = "allowed", "labelling", "refused"
REBUILT_MB = 100
CONFIG = """
[server]
listen = "127.0.0.1:0"
admin = "off"
database_env = "DATABASE"
[agents.default]
upstream = "http://127.0.0.1:{port}"
[[labels]]
name = "private"
tools = ["labelling"]
[[guards]]
name = "never"
tools = ["refused"]
"""

chance = random.Random(0)
VOCABULARY = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randrange(2, 9))) for _ in range(5000)]


def words(count):
    return " ".join(chance.choices(VOCABULARY, k=count))


async def provider(request):
    """Calls the request's first tool after each user message, and answers its result with text."""
    body = json.loads(await request.content.read())
    message = {"role": "assistant", "content": words(50)}
    if body["messages"][-1]["role"] == "user":
        function = {"name": body["tools"][0]["function"]["name"], "arguments": json.dumps({"query": words(15)})}
        made = {"id": f"call_{os.urandom(12).hex()}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [made]}
    return web.json_response({"id": os.urandom(12).hex(), "choices": [{"index": 0, "message": message}]})


async def converse(session, tool):
    tools = [{"type": "function", "function": {"name": name}} for name in dict.fromkeys([tool, *TOOLS])]
    body = {"model": "m", "messages": [], "tools": tools}
    for _ in range(CALLS):
        told = [{"role": "user", "content": words(20)}]
        while told:
            body["messages"] += told
            async with session.post("/v1/chat/completions", json=body, raise_for_status=True) as response:
                body["messages"].append(message := (await response.json())["choices"][0]["message"])
            calls = message.get("tool_calls", ())
            told = [{"role": "tool", "tool_call_id": made["id"], "content": words(300)} for made in calls]


async def size_of(store):
    if store.database.file:
        await erasure.scrub(store, rebuild=False)
        return store.database.file.stat().st_size
    return (await store.queries.rows(select(func.pg_database_size(func.current_database()))))[0][0]


async def time_a_rebuild(store):
    text = words(80)
    while await size_of(store) < REBUILT_MB * 1e6:
        ids = (os.urandom(8).hex() for _ in range(10_000))
        await store.log(*[Event(time.time(), {"kind": "error", "conversation": id, "error": text}) for id in ids])
    size, started = await size_of(store), time.process_time()
    await erasure.scrub(store, rebuild=True)
    print(f"rebuild     {(time.process_time() - started) / size * 1e8:.1f} s of CPU for each 100 MB")


async def measure(database):
    runner = web.ServerRunner(web.Server(provider))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    config = loads(CONFIG.format(port=runner.addresses[0][1]))
    async with running(config, {"DATABASE": database}) as server, aiohttp.ClientSession(server.url) as session:
        for tool in TOOLS:
            before = await size_of(server.store)
            for _ in range(CONVERSATIONS // CLIENTS):
                await asyncio.gather(*[converse(session, tool) for _ in range(CLIENTS)])
            print(f"{tool:12}{(await size_of(server.store) - before) / CONVERSATIONS / CALLS / 1000:.1f} KB a call")
        if server.store.database.file:
            await time_a_rebuild(server.store)
    await runner.cleanup()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(sys.argv[1] if sys.argv[1:] else str(Path(folder, "ecluse.db"))))
