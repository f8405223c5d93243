"""How long one request that is within `[limits]` delays the others.

While the large request runs, another client makes small turns one after the other. Its longest turn is given twice: by
the clock, and as the CPU time that the server used meanwhile, which a busy machine disturbs much less.

The large request has a provider and a client of its own, so that the small turns can wait only for the server.
"""

import asyncio
import json
import time
import urllib.request
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp

from benchmarks.speed import large_turns as large
from benchmarks.speed import servers
from benchmarks.speed.large_turns import calls, chat, gemini, messages, responses, text, user
from benchmarks.speed.lone_client import Turn, scripted_url
from benchmarks.speed.servers import Running

MB = 1_000_000
RULES = "".join(f'[[guards]]\nname = "g{n}"\ntools = ["act"]\nrequire = "args.n != {n + 1000}"\n' for n in range(1000))
POLICIES = {
    "A label and a guard": servers.POLICY.replace("lookup_customer_account", "read"),
    "Masks and both built-ins": (
        '[[include]]\nbuiltin = "injection"\n[[include]]\nbuiltin = "coding"\n'
        '[[masks]]\nname = "personal"\nfind = ["card", "email", "iban"]\n'
    ),
}
HELLO = [user("Hello.")]

INPUTS: dict[str, Callable[[], Turn]] = {
    "A 60 MB image": lambda: chat(large.chat_image("a" * 60 * MB)),
    "A 5 MB result": lambda: chat(large.chat_result(text(5 * MB))),
    "A 50 MB result": lambda: chat(large.chat_result(text(50 * MB))),
    "10,000 messages": lambda: chat(large.short_messages(10_000)),
    "200,000 messages": lambda: chat(large.short_messages(200_000)),
    "60 MB of JSON lists": lambda: chat(HELLO, extra=[["abcdefg"]] * 5 * MB),
    "128 calls of 1 KB": lambda: chat(HELLO, calls(128, 1000)),
    "8 calls of 4 MB": lambda: chat(HELLO, calls(8, 4 * MB)),
    "Streamed: a call of 4 MB": lambda: chat(HELLO, calls(1, 4 * MB), stream=True),
    "Messages: a 60 MB image": lambda: messages(large.messages_images(1, "a" * 60 * MB)),
    "Messages: 12 images of 5 MB": lambda: messages(large.messages_images(12, "a" * 5 * MB)),
    "Messages: a 50 MB result": lambda: messages(large.messages_result(text(50 * MB))),
    "Messages: a call of 4 MB": lambda: messages(HELLO, calls(1, 4 * MB)),
    "Responses: a 50 MB result": lambda: responses(large.responses_result(text(50 * MB))),
    "Responses: a call of 4 MB": lambda: responses(HELLO, calls(1, 4 * MB)),
    "Gemini: a 50 MB result": lambda: gemini(large.gemini_result(text(50 * MB))),
    "Gemini: a call of 4 MB": lambda: gemini(large.gemini_result("Hello."), calls(1, 4 * MB)),
}


async def by_input(upstream: str) -> AsyncIterator[str]:
    for name, make in INPUTS.items():
        turn = make()
        for policy_name, policy in POLICIES.items():
            yield f"| {name} | {policy_name} | {await measure(upstream, policy, turn)} |"
    yield f"| 128 calls | 1,000 guards | {await measure(upstream, RULES, chat(HELLO, calls(128, 10)))} |"


async def measure(upstream: str, policy: str, turn: Turn) -> str:
    body = json.dumps(turn.request, separators=(",", ":")).encode()
    with servers.provider() as provider:
        _send("PUT", f"{provider.url}/reply?pause=0", turn.reply)
        agent = f'[agents.large]\nupstream = "{scripted_url(provider)}"\nworkspace = "{servers.WORKSPACE}"\n'
        with servers.ecluse(upstream, policy=policy + agent) as server:
            async with aiohttp.ClientSession(server.url, raise_for_status=True) as session:
                await _small_turn(server, session)  # The first turn loads libraries.
                began = server.cpu_seconds()
                url = f"{server.url}/agents/large{turn.path}"
                reply = asyncio.create_task(asyncio.to_thread(_send, "POST", url, body))
                turns = []
                while not reply.done():
                    turns.append(await _small_turn(server, session))
                    await asyncio.sleep(0.02)
            seconds = server.cpu_seconds() - began
            peak = int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    if turn.expected not in reply.result():
        raise RuntimeError(f"The last call was not released: {reply.result()[-500:]!r}")
    clock, cpu = (1000 * max(times) for times in zip(*turns, strict=True))
    return f"{seconds:.1f} s | {peak:.0f} MB | {cpu:.0f} ms | {clock:.0f} ms"


async def _small_turn(server: Running, session: aiohttp.ClientSession) -> tuple[float, float]:
    clock, cpu = time.perf_counter(), server.cpu_seconds()
    turn = chat([user(f"What time is it? {clock}")])
    async with session.post(turn.path, json=turn.request) as response:
        await response.read()
    return time.perf_counter() - clock, server.cpu_seconds() - cpu


def _send(method: str, url: str, body: bytes) -> bytes:
    with urllib.request.urlopen(urllib.request.Request(url, body, method=method)) as response:
        return bytes(response.read())
