"""How the cost grows: with a history's size, a conversation's length, the store's size, open streams and time."""

import asyncio
import contextlib
import random
import sqlite3
import statistics
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.speed import servers
from benchmarks.speed.load import WORKLOADS, Conversation, Samples, Workload, connected, measure, timed
from benchmarks.speed.servers import Running

SMALL = WORKLOADS[0]


async def footprint(upstream: str) -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for start in "First start", "Later start":
            starts = [await _start(upstream, f"{folder}/{number}.db") for number in range(5)]
            seconds, memory = map(statistics.median, zip(*starts, strict=True))
            yield f"| {start}: ready, and memory when idle | {seconds:.2f} s, {memory:.0f} MB |"
    with servers.ecluse(upstream) as server:
        async with connected(server) as session:
            bodies = [Conversation(session, SMALL, reads_account=False).body("stalled") for _ in range(1000)]
            streams = await asyncio.gather(*[session.post("/v1/chat/completions", data=body) for body in bodies])
            assert all(await asyncio.gather(*[stream.content.readany() for stream in streams]))
            yield f"| 1,000 open streams | {server.memory_mb():.0f} MB |"
            for stream in streams:
                stream.close()


async def _start(upstream: str, database: str) -> tuple[float, float]:
    with servers.ecluse(upstream, database) as server:
        await asyncio.sleep(1)
        return server.seconds_to_ready, server.memory_mb()


async def by_history(upstream: str) -> AsyncIterator[str]:
    with servers.ecluse(upstream) as server:
        sizes = Workload("", history_kb=200, turns=40), Workload("", history_kb=2000, turns=40)
        small, large = [(await measure(server, size, 4, 4)).cpu_ms for size in sizes]
        yield f"| A 2 MB history against a 200 KB one | {large:.1f} and {small:.1f} ms: {large / small:.1f}× |"


async def by_turns(upstream: str) -> AsyncIterator[str]:
    """Against new conversations that begin with the same history, so that the bytes are the same."""
    with servers.ecluse(upstream) as server, servers.ecluse(upstream) as other:
        async with connected(server) as session, connected(other) as other_session:
            old, young = (Conversation(s, SMALL, reads_account=True) for s in (session, other_session))
            await timed(server, [old], 2000, Samples())
            young.messages = list(old.messages)
            await young.turn(Samples())
            costs = Samples(), Samples()
            for _ in range(200):
                await timed(server, [old], 1, costs[0])
                await timed(other, [young], 1, costs[1])
        long, new = costs[0].figures(server).cpu_ms, costs[1].figures(other).cpu_ms
        yield f"| Turn 2,000 against the same bytes in a new conversation | {_against(long, new)} |"


async def by_store(upstream: str) -> AsyncIterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "ecluse.db")
        with servers.ecluse(upstream, str(file)) as server:
            await measure(server, SMALL, 32, 2)
        _multiply(file, 1_000_000)
        with servers.ecluse(upstream, str(file)) as full, servers.ecluse(upstream) as empty:
            rounds = [[(await measure(server, SMALL, 32, 3)).cpu_ms for server in (full, empty)] for _ in range(6)]
        large, small = map(statistics.median, zip(*rounds[1:], strict=True))
        yield f"| A store of a million calls against an empty one | {_against(large, small)} |"


def _against(cost: float, other: float) -> str:
    return f"{cost:.2f} and {other:.2f} ms: {cost / other - 1:+.0%}"


def _multiply(file: Path, calls: int) -> None:
    """Copy what real traffic wrote, under other random keys, until the store holds so many calls."""
    renamed = {
        "marks": {"key": "random()"},
        "pieces": {"key": "random()"},
        "conversations": {"family": "lower(hex(randomblob(12)))", "name": "'c-' || lower(hex(randomblob(8)))"},
        "events": {"id": "NULL", "conversation": "'c-' || printf('%08x', :salt) || substr(conversation, -8)"},
    }
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA cache_size = -1000000")
        while (have := database.execute("SELECT count(*) FROM events WHERE kind = 'call'").fetchone()[0]) < calls:
            for table, changed in renamed.items():
                columns = [
                    changed.get(row[1], f'"{row[1]}"') for row in database.execute(f"PRAGMA table_info({table})")
                ]
                copy = (
                    f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} WHERE abs(random()) % :have <= :lack"
                )
                database.execute(copy, {"salt": random.getrandbits(32), "have": have, "lack": calls + 1000 - have})
        database.commit()


async def by_time(upstream: str) -> AsyncIterator[str]:
    with servers.ecluse(upstream) as server:
        memory = [await _after(server, 20_000)] + [await _after(server, 60_000) for _ in range(3)]
    yield f"| Memory after 20, 80, 140 and 200 thousand requests | {', '.join(f'{mb:.0f}' for mb in memory)} MB |"


async def _after(server: Running, requests: int) -> float:
    async with connected(server) as session:
        for _ in range(requests // 500):
            conversations = [Conversation(session, SMALL, reads_account=index % 4 == 0) for index in range(50)]
            await timed(server, conversations, 10, Samples())
    return server.memory_mb()


async def by_deployment(upstream: str, postgres: str | None) -> AsyncIterator[str]:
    databases = {"SQLite": "ecluse.db"} | ({"PostgreSQL": postgres} if postgres else {})
    for name, database in databases.items():
        for workers in 1, 2:
            with servers.ecluse(upstream, database, workers) as server:
                await asyncio.sleep(2 * (workers - 1))  # the first worker that is up answers the health check
                await measure(server, SMALL, 32, 1)
                figures = await measure(server, SMALL, 32, 8)
            found = f"{figures.per_second:.0f} requests/s, {figures.cpu_ms:.2f} ms"
            yield f"| Small requests, {name}, {workers} worker{'s' * (workers > 1)} | {found} |"
