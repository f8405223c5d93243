"""What a scripted model can be told to do next. Each is an argument of `Model.will`."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from aiohttp import web

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str  # as on the wire
    id: str | None = None  # None: the provider makes a unique one

    @property
    def args(self):
        return json.loads(self.arguments or "{}")


@dataclass(frozen=True)
class Reply:
    """Text, then calls. Replies add up: `say("Looking.") + call("a") + call("b")` is one reply."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    start: asyncio.Event | None = field(default=None, compare=False)
    finish: asyncio.Event | None = field(default=None, compare=False)
    close: asyncio.Event | None = field(default=None, compare=False)
    is_cut: bool = False

    def __add__(self, other):
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls)

    def with_id(self, id):
        return replace(self, calls=tuple(replace(made, id=id) for made in self.calls))

    def after(self, event):
        """Send nothing, not even headers, until the event is set."""
        return replace(self, start=event)

    def finished_after(self, event):
        """In a stream: send all but the last event, and that once `event` is set."""
        return replace(self, finish=event)

    def closed_after(self, event):
        """In a stream: send everything, and keep the connection open until the event is set."""
        return replace(self, close=event)

    def cut(self):
        """Reset the connection just short of the reply's end."""
        return replace(self, is_cut=True)


def say(text):
    return Reply(text)


def call(name, /, **args):
    return call_with(name, json.dumps(args))


def call_with(name, arguments):
    """A call whose arguments are this very text, valid or not."""
    return Reply(calls=(ToolCall(name, arguments),))


def program(code):
    return call("run_typescript", code=code)


def raw(body=b"", status=200, headers=None, content_type="application/json") -> Handler:
    """Exactly these bytes, or this JSON value. For anything else, give `will` an aiohttp handler of your own."""

    async def handler(_):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(body=data, status=status, headers=headers, content_type=content_type)

    return handler


def reset() -> Handler:
    """Drop the connection with no answer."""

    async def handler(request):
        request.transport.abort()
        return web.Response()

    return handler
