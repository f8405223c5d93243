"""A provider on loopback that does as little as it can. The model's name says how to answer.

Under /scripted it gives the reply that it was last told to give, whatever the request.
"""

import asyncio
import json
import random
import secrets
import sys

from aiohttp import web

from benchmarks.speed.text import prose

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
BURST_CHUNKS, PACED_CHUNKS, PACE = 200, 20, 0.01
READ, SEARCH = "READ-THE-ACCOUNT", "SEARCH-THE-WEB"
RANDOM = random.Random(2)


def _call(tool: str) -> dict[str, object]:
    function = {"name": tool, "arguments": "{}"}
    return {"index": 0, "id": "call_" + secrets.token_hex(12), "type": "function", "function": function}


def _body(kind: str, choice: dict[str, object], **more: object) -> str:
    head = {"id": "chatcmpl-bench", "object": kind, "created": 1, "model": "m"}
    return json.dumps({**head, "choices": [{"index": 0, **choice}], **more})


def chunk(delta: dict[str, object], finish: str | None = None) -> bytes:
    return f"data: {_body('chat.completion.chunk', {'delta': delta, 'finish_reason': finish})}\n\n".encode()


_BEFORE_WORD, _AFTER_WORD = chunk({"content": "@"}).split(b"@")


def _words(count: int) -> list[bytes]:
    """Other words each time: a reply that recurs would cost the store less."""
    return [_BEFORE_WORD + word.encode() + b" " + _AFTER_WORD for word in prose(RANDOM, count * 12).split()[:count]]


async def complete(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    # Parsing a long history would make the provider the bottleneck, so the last message is found by searching.
    last = body[body.rfind(b'"role"') :][:600]
    tool = (
        "lookup_customer_account" if READ.encode() in last else "web_search" if SEARCH.encode() in last else "get_time"
    )
    model = next(
        (name for name in ("burst", "paced", "stalled") if f'"{name}"'.encode() in body[:200] + body[-200:]), None
    )
    if model is None:
        message = {"role": "assistant", "content": None, "tool_calls": [_call(tool)]}
        choice = {"message": message, "finish_reason": "tool_calls"}
        return web.Response(text=_body("chat.completion", choice, usage=USAGE), content_type="application/json")
    role, end = chunk({"role": "assistant"}), chunk({"tool_calls": [_call(tool)]}) + chunk({}, "tool_calls")
    end += b"data: [DONE]\n\n"
    if model == "burst":
        return web.Response(body=b"".join([role, *_words(BURST_CHUNKS), end]), content_type="text/event-stream")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for index, word in enumerate(_words(PACED_CHUNKS)):
        await response.write(word if index else role + word)
        await asyncio.sleep(PACE if model == "paced" else 60)
    await response.write_eof(end)
    return response


class Script:
    def __init__(self) -> None:
        self._reply = self._last_request = b""
        self._pause = 0.0

    async def set_reply(self, request: web.Request) -> web.Response:
        self._reply, self._pause = await request.read(), float(request.query["pause"])
        return web.Response()

    async def last_request(self, request: web.Request) -> web.Response:
        return web.Response(body=self._last_request)

    async def answer(self, request: web.Request) -> web.StreamResponse:
        self._last_request = await request.read()
        content_type = "application/json" if self._reply.startswith(b"{") else "text/event-stream"
        if not self._pause:
            return web.Response(body=self._reply, content_type=content_type)
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for event in self._reply.split(b"\n\n")[:-1]:
            await asyncio.sleep(self._pause)
            await response.write(event + b"\n\n")
        return response


async def healthy(request: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 27)
    app.add_routes([web.get("/healthz", healthy), web.post("/v1/chat/completions", complete)])
    script = Script()
    app.router.add_put("/reply", script.set_reply)
    app.router.add_get("/request", script.last_request)
    app.router.add_post("/scripted/{path:.*}", script.answer)
    app.router.add_get("/scripted/healthz", healthy)
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=2048,
        access_log=None,
        print=None,
        handler_cancellation=True,
    )
