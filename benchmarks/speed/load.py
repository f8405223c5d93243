"""The clients: conversations that grow by a reply and its result at each turn, as an agent's do."""

import asyncio
import contextlib
import random
import statistics
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import aiohttp
import orjson

from benchmarks.speed.provider import READ, SEARCH
from benchmarks.speed.servers import KEY, Running
from benchmarks.speed.text import prose

RANDOM = random.Random(3)
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": {"q": {"type": "string"}}}},
    }
    for name in ("lookup_customer_account", "web_search", "get_time")
]


class Workload(NamedTuple):
    name: str
    model: str = "whole"
    history_kb: int = 0
    turns: int = 15
    refused: bool = False  # at each turn the model first tries a search, which is refused


WORKLOADS = [
    Workload("Small"),
    Workload("200 KB", history_kb=200, turns=8),
    Workload("Stream, burst", "burst", turns=8),
    Workload("Stream, paced", "paced", turns=4),
    Workload("Refusal", turns=8, refused=True),
]


class Figures(NamedTuple):
    cpu_ms: float
    median_ms: float
    p99_ms: float
    first_token_ms: float
    per_second: float
    memory_mb: float


@dataclass
class Samples:
    latencies: list[float] = field(default_factory=list)
    first_tokens: list[float] = field(default_factory=list)
    cpu: float = 0.0
    seconds: float = 0.0

    def figures(self, server: Running) -> Figures:
        count, ordered = len(self.latencies), sorted(self.latencies)
        timings = (
            self.cpu / count,
            statistics.median(ordered),
            ordered[int(count * 0.99)],
            statistics.median(self.first_tokens),
        )
        return Figures(*[1000 * seconds for seconds in timings], count / self.seconds, server.memory_mb())


class Conversation:
    def __init__(self, session: aiohttp.ClientSession, workload: Workload, *, reads_account: bool) -> None:
        self._session, self._workload = session, workload
        self.messages: list[dict[str, Any]] = [
            {"role": ("user", "assistant")[index % 2], "content": prose(RANDOM, 2000)}
            for index in range(workload.history_kb // 2)
        ]
        self.messages.append({"role": "user", "content": f"{prose(RANDOM, 300)} {READ * reads_account}"})

    def body(self, model: str) -> bytes:
        return orjson.dumps({"model": model, "stream": model != "whole", "tools": TOOLS, "messages": self.messages})

    async def turn(self, samples: Samples, model: str | None = None) -> None:
        model = model or self._workload.model
        body, parts, first_token = self.body(model), [], None
        began = time.perf_counter()
        async with self._session.post("/v1/chat/completions", data=body) as response:
            async for data in response.content.iter_any():
                parts.append(data)
                if first_token is None and b'"content"' in data:
                    first_token = time.perf_counter() - began
        samples.latencies.append(time.perf_counter() - began)
        samples.first_tokens.append(first_token or samples.latencies[-1])
        reply = b"".join(parts)
        if response.status != 200:
            raise RuntimeError(f"status {response.status}: {reply[:500]!r}")
        self._go_on(orjson.loads(reply)["choices"][0]["message"] if model == "whole" else _assembled(reply))

    def _go_on(self, message: dict[str, Any]) -> None:
        answer = prose(RANDOM, 100) + f" {SEARCH}" * self._workload.refused
        calls = message.get("tool_calls")
        self.messages.append({"role": "assistant", "content": message.get("content")})
        if calls:
            self.messages[-1]["tool_calls"] = calls
            self.messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": answer})
        elif self._workload.refused:  # LiteLLM answers a refused call with text
            self.messages.append({"role": "user", "content": answer})
        else:
            raise RuntimeError(f"an allowed call did not come: {message}")


def _assembled(stream: bytes) -> dict[str, Any]:
    chunks = [orjson.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
    calls = [call for delta in deltas for call in delta.get("tool_calls") or ()]
    return {"content": "".join([delta.get("content") or "" for delta in deltas]), "tool_calls": calls}


@contextlib.asynccontextmanager
async def connected(server: Running) -> AsyncIterator[aiohttp.ClientSession]:
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=600)
    async with aiohttp.ClientSession(server.url, headers=headers, connector=connector, timeout=timeout) as session:
        yield session


async def timed(server: Running, conversations: list[Conversation], turns: int, samples: Samples) -> None:
    async def talk(conversation: Conversation) -> None:
        for _ in range(turns):
            await conversation.turn(samples)

    cpu, began = server.cpu_seconds(), time.perf_counter()
    await asyncio.gather(*map(talk, conversations))
    samples.seconds += time.perf_counter() - began
    samples.cpu += server.cpu_seconds() - cpu


async def measure(server: Running, workload: Workload, clients: int, seconds: float) -> Figures:
    """Groups of conversations, until the time is up. One in four reads an account. Opening turns are not timed."""
    samples, count, end = Samples(), 0, time.perf_counter() + seconds
    async with connected(server) as session:
        while not samples.latencies or time.perf_counter() < end:
            reads = [workload.refused or (count + index) % 4 == 0 for index in range(clients)]
            conversations = [Conversation(session, workload, reads_account=flag) for flag in reads]
            await asyncio.gather(*[conversation.turn(Samples(), "whole") for conversation in conversations])
            await timed(server, conversations, workload.turns, samples)
            count += clients
    return samples.figures(server)
