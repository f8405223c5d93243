"""The client's side of a request: reading its body, and writing the reply.

The reply's status and headers are not sent until there is a first byte to send with them. Until then a failure can
still be a real HTTP error, which SDKs know how to retry.
"""

import asyncio
import contextlib
from collections.abc import Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from proxy.config.settings import Limits
from proxy.dialects.base import Exchange
from proxy.gateway.errors import Refused
from proxy.gateway.memory import Reservation
from proxy.offload import MIN_OFFLOAD_BYTES, feed_in_steps, let_others_run, offload_bytes_if_large

KEEP_ALIVE_SECONDS = 5.0  # This is well below the idle limit of any SDK or load balancer.
# A socket's buffer takes this much at once. A longer reply may have to wait for its client to read, so it gets a timer.
MAX_UNTIMED_BYTES = 1 << 16
# aiohttp copies what it writes, on the event loop. So a longer body is written a slice at a time.
WRITE_BYTES = MIN_OFFLOAD_BYTES

_ENCODINGS = ("", "identity", "gzip", "deflate", "zstd", "br")
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class ClientGone(Exception):
    """The client closed its connection before the reply's end."""


async def read_body(request: web.BaseRequest, limits: Limits, memory: Reservation) -> bytes:
    """aiohttp decompresses the body on the way, so the limit is on its real size."""
    if request.headers.get("content-encoding", "").lower() not in _ENCODINGS:
        raise Refused(400, "Ecluse reads a body that is plain, or compressed once with gzip, deflate or zstd.")
    if (request.content_length or 0) > limits.body_bytes:
        raise _too_large(limits)
    await memory.expect(request.content_length or 0)
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # Otherwise aiohttp would think that the reply has begun.
    content = request.content
    try:
        parts = [content.read_nowait()]  # A small body has arrived already, and needs no timer.
        size = len(parts[0])
        await memory.add(parts[0])
        while size <= limits.body_bytes and not content.at_eof():
            async with asyncio.timeout(limits.silence):
                parts.append(await content.readany())
            size += len(parts[-1])
            await memory.add(parts[-1])
            if size > MIN_OFFLOAD_BYTES:
                await let_others_run()
    except TimeoutError:
        raise Refused(408, "The request's body stopped coming for longer than [limits] silence.") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refused(400, "The request's body is cut short, or is not compressed as Content-Encoding says.") from None
    if size > limits.body_bytes:
        raise _too_large(limits)
    return await offload_bytes_if_large(size, lambda: b"".join(parts))


def _too_large(limits: Limits) -> Refused:
    return Refused(413, f"The request is larger than {limits.body_mib:g} MiB ([limits] body_mib).")


class _Stream(web.StreamResponse):
    _send_headers_immediately = False  # There is always a first frame to send with them.


class ClientReply:
    def __init__(self, request: web.BaseRequest, exchange: Exchange, own_headers: Callable[[], dict[str, str]]) -> None:
        self._request = request
        self._exchange = exchange
        self._own_headers = own_headers
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._stream: web.StreamResponse | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._keeping_alive: asyncio.Task[None] | None = None
        self._was_quiet = True

    @property
    def has_begun(self) -> bool:
        return self._stream is not None

    def start(self, headers: CIMultiDict[str]) -> None:
        """The provider has begun a good reply, with these headers. From now on a quiet stream is kept alive."""
        self._headers = headers
        if self._exchange.request.stream and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._tick)

    async def send(self, data: bytes) -> None:
        """Waits while the client is slow to read, which in turn stops the reading from the provider."""
        self._was_quiet = False
        try:
            if self._stream is None:
                self._stream = _Stream(headers=self._final_headers())
                await self._stream.prepare(self._request)
            await self._stream.write(data)
        except ConnectionError:
            raise ClientGone from None

    async def end(self, data: bytes, timeout: float) -> web.StreamResponse:
        self.stop_keep_alive()
        response = self._stream
        if response is None:
            if len(data) <= MAX_UNTIMED_BYTES:
                return web.Response(body=data, headers=self._final_headers())
            response = web.StreamResponse(headers=self._final_headers())
            response.content_length = len(data)
        try:
            async with asyncio.timeout(timeout):
                await response.prepare(self._request)
                if len(data) > WRITE_BYTES:
                    await feed_in_steps(response.write, data, WRITE_BYTES)
                    data = b""
                await response.write_eof(data)
        except (ConnectionError, TimeoutError):
            hang_up(self._request)
        return response

    def stop_keep_alive(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._keeping_alive:
            self._keeping_alive.cancel()
        self._timer = self._keeping_alive = None

    def _final_headers(self) -> CIMultiDict[str]:
        headers = self._headers
        headers.update(self._own_headers())
        if self._exchange.request.stream:
            headers.update(_STREAM_HEADERS)
        else:
            headers["Content-Type"] = "application/json"
        return headers

    def _tick(self) -> None:
        """Send a keep-alive if nothing went out since the last tick, and the last keep-alive is not still waiting."""
        is_sending = self._keeping_alive is not None and not self._keeping_alive.done()
        if self._was_quiet and not is_sending:
            self._keeping_alive = asyncio.create_task(self._keep_alive())
        self._was_quiet = True
        self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._tick)

    async def _keep_alive(self) -> None:
        with contextlib.suppress(ClientGone):
            await self.send(self._exchange.keep_alive())
        self._was_quiet = True


def hang_up(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()
