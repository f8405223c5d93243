"""Calls between the supervisor and a worker, both ways, as lines of JSON on a socket pair."""

import asyncio
import contextlib
import itertools
import json
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from proxy.config.errors import ConfigError
from proxy.store.errors import StoreError

Handlers = Mapping[str, Callable[..., Awaitable[Any]]]

LONGEST_LINE = 64 << 20

logger = logging.getLogger("ecluse")


class PeerGone(Exception):
    """The other process has ended, or has failed on a fault of its own."""


_ERRORS: dict[str, type[Exception]] = {"ConfigError": ConfigError, "StoreError": StoreError}


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handlers: Handlers) -> None:
        self._reader, self._writer, self._handlers = reader, writer, handlers
        self._ids = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.reading = asyncio.create_task(self._read())  # done once the other process has gone

    @classmethod
    async def over(cls, end: socket.socket, handlers: Handlers) -> "Channel":
        end.set_inheritable(False)
        return cls(*await asyncio.open_connection(sock=end, limit=LONGEST_LINE), handlers)

    async def call(self, name: str, *arguments: Any) -> Any:
        """Raises PeerGone, or the other side's ConfigError or StoreError."""
        if self.reading.done():
            raise PeerGone
        id = next(self._ids)
        self._calls[id] = asyncio.get_running_loop().create_future()
        try:
            self._send({"id": id, "call": name, "arguments": arguments})
            return await self._calls[id]
        finally:
            del self._calls[id]

    def _send(self, message: dict[str, Any]) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def _read(self) -> None:
        try:
            with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
                while True:
                    self._take(json.loads(await self._reader.readuntil()))
        finally:
            self._writer.close()
            for call in self._calls.values():
                if not call.done():
                    call.set_exception(PeerGone())

    def _take(self, message: dict[str, Any]) -> None:
        if "call" in message:
            task = asyncio.create_task(self._answer(message))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)
        elif (call := self._calls.get(message["id"])) and not call.done():
            if "error" in message:
                call.set_exception(_ERRORS.get(message["error"], PeerGone)(message["words"]))
            else:
                call.set_result(message["result"])

    async def _answer(self, message: dict[str, Any]) -> None:
        try:
            answer = {"result": await self._handlers[message["call"]](*message["arguments"])}
        except Exception as error:
            kind = next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), None)
            if kind is None:
                logger.exception("A worker or its supervisor failed on a fault in Ecluse.")
            answer = {"error": kind, "words": str(error)}
        self._send({"id": message["id"], **answer})
