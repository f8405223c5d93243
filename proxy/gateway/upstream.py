"""The provider's side of a request: sending it, and reading the reply within the time limits."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import NamedTuple

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from proxy.config.settings import Limits
from proxy.external.http_client import HttpClient
from proxy.gateway.downstream import WRITE_BYTES
from proxy.gateway.errors import ProviderError, Refused
from proxy.gateway.headers import for_client
from proxy.offload import feed_in_steps
from proxy.turn.turn import Sink

MAX_CONNECT_SECONDS = 15.0
# Servers commonly drop an idle connection after 5 s, and a POST that meets a dropped one cannot be retried.
MAX_IDLE_SECONDS = 4.0
# A provider that sends a byte now and then must not hold a request for ever.
MAX_REPLY_SECONDS = 4 * 3600.0
# Most streams close just after their last event, and their connection can then be used again. Some never close.
MAX_LINGER_SECONDS = 0.25
# An error or a token count is read whole, and no real one comes near this size.
MAX_SHORT_REPLY_BYTES = 1 << 20
# When a stream arrives in one burst, this much is sent ahead, so that its first words need not wait for the rest.
FIRST_WRITE_BYTES = 2048
# A stream is read on the event loop. When more than this arrives at once, other requests run between short steps.
MAX_BURST_BYTES = 1 << 16
BURST_STEP_BYTES = 1 << 14

_NO_ANSWER = "did not answer within [limits] first_byte"
_SILENT = "fell silent, or its client stopped reading, for longer than [limits] silence"

OnHeaders = Callable[[aiohttp.ClientResponse], Awaitable[Sink]]

_NO_SUCH_ROUTE = (404, 405)


class Target(NamedTuple):
    url: URL
    fallback: URL | None = None  # It is on the same host, and is tried if the provider has no route at `url`.


class _LargeBody(aiohttp.BytesPayload):
    """aiohttp would copy all of it in one step, on the event loop."""

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        body = await self.as_bytes()
        await feed_in_steps(writer.write, body[:content_length], WRITE_BYTES)


class Upstream:
    def __init__(self, http_client: HttpClient) -> None:
        self._proxy_for = lru_cache(maxsize=256)(http_client.proxy_for)
        self._under_way = 0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=MAX_IDLE_SECONDS, ssl=http_client.trust or True),
            cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookies must not go with another's request.
            timeout=aiohttp.ClientTimeout(total=None, connect=MAX_CONNECT_SECONDS),
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
        )

    async def close(self) -> None:
        await self._session.close()

    async def fetch(
        self, method: str, target: Target, headers: CIMultiDict[str], body: bytes, limits: Limits, on_headers: OnHeaders
    ) -> None:
        """Hand the reply's body, as it comes, to the sink that `on_headers` chooses.

        One timer serves for the whole request. It is moved on each time that bytes arrive.
        """
        clock = asyncio.get_running_loop().time
        host = target.url.host_port_subcomponent
        deadline = clock() + max(MAX_REPLY_SECONDS, limits.first_byte)
        why_timed_out = _NO_ANSWER
        is_complete: bool | None = False
        self._under_way += 1
        try:
            async with (
                asyncio.timeout(limits.first_byte) as timer,
                await self._send(method, target, headers, body) as response,
            ):
                sink = await on_headers(response)
                content = response.content
                # The extra write is worth its cost only when no other request would have to wait for it.
                may_send_ahead = self._under_way == 1 and response.content_type == "text/event-stream"
                while not is_complete and (data := await content.readany()):
                    why_timed_out = _SILENT
                    if not content.at_eof():
                        timer.reschedule(min(clock() + limits.silence, deadline))
                    if may_send_ahead and len(data) > FIRST_WRITE_BYTES:
                        await sink(data[:FIRST_WRITE_BYTES])
                        await asyncio.sleep(0)  # The event loop sends what was written only between its passes.
                        data = data[FIRST_WRITE_BYTES:]
                    may_send_ahead = False
                    if len(data) > MAX_BURST_BYTES and response.content_type == "text/event-stream":
                        is_complete = await feed_in_steps(sink, data, BURST_STEP_BYTES)
                    else:
                        is_complete = await sink(data)
                if not content.at_eof():
                    timer.reschedule(clock() + MAX_LINGER_SECONDS)
                    await content.wait_eof()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if is_complete:
                return
            if isinstance(error, aiohttp.ConnectionTimeoutError):
                why_timed_out = f"could not be reached in {MAX_CONNECT_SECONDS:g} s"
            elif not isinstance(error, TimeoutError):
                raise Refused(502, f"The provider at {host} {_what_happened(error)}.") from None
            elif timer.when() == deadline:
                why_timed_out = f"was still answering after {MAX_REPLY_SECONDS / 3600:g} hours"
            raise Refused(504, f"The provider at {host} {why_timed_out}.") from None
        finally:
            self._under_way -= 1

    async def _send(
        self, method: str, target: Target, headers: CIMultiDict[str], body: bytes
    ) -> aiohttp.ClientResponse:
        """If neither URL is found, the first answer stands. Its 404 may be about the model, and not the route."""
        proxy = self._proxy_for(f"{target.url.scheme}://{target.url.host_port_subcomponent}")

        def send(url: URL) -> Awaitable[aiohttp.ClientResponse]:
            data = _LargeBody(body) if len(body) > WRITE_BYTES else body or None
            return self._session.request(method, url, headers=headers, data=data, allow_redirects=False, proxy=proxy)

        first = await send(target.url)
        if target.fallback is None or first.status not in _NO_SUCH_ROUTE:
            return first
        unwanted = first
        try:
            second = await send(target.fallback)
            if second.status not in _NO_SUCH_ROUTE:
                return second
            unwanted = second
            return first
        finally:
            unwanted.release()


class GuardedProvider:
    """The provider of one turn. Only a successful reply is handed on: an error or a redirect raises."""

    def __init__(
        self,
        upstream: Upstream,
        target: Target,
        headers: CIMultiDict[str],
        limits: Limits,
        on_success: Callable[[CIMultiDict[str]], None],
    ) -> None:
        self._upstream = upstream
        self._target = target
        self._headers = headers
        self._limits = limits
        self._on_success = on_success

    async def ask(self, body: bytes, receive: Sink) -> None:
        failure: ProviderError | None = None

        async def read_error(data: bytes) -> None:
            assert failure is not None
            failure.body += data
            if len(failure.body) > MAX_SHORT_REPLY_BYTES:
                raise self._bad_gateway(f"answered with status {failure.status} and an error too large to pass on")

        async def on_headers(response: aiohttp.ClientResponse) -> Sink:
            nonlocal failure
            if response.status >= 400:
                failure = ProviderError(response.status, for_client(response.headers), b"")
                return read_error
            if response.status >= 300:  # An SDK would follow a redirect, and so go round the proxy.
                problem = f"answered with a redirect ({response.status}): set upstream to its final address"
                raise self._bad_gateway(problem)
            # With this header, the next round would get this round's answer again.
            self._headers.popall("idempotency-key", None)
            self._on_success(for_client(response.headers))
            return receive

        await self._upstream.fetch("POST", self._target, self._headers, body, self._limits, on_headers)
        if failure is not None:
            raise failure

    async def ask_whole(self, body: bytes) -> bytes:
        """For a request whose reply is short and holds no call."""
        reply = bytearray()

        async def receive(data: bytes) -> None:
            reply.extend(data)
            if len(reply) > MAX_SHORT_REPLY_BYTES:
                raise self._bad_gateway("answered with a reply too large to pass on")

        await self.ask(body, receive)
        return bytes(reply)

    def _bad_gateway(self, problem: str) -> Refused:
        host = self._target.url.host_port_subcomponent
        return Refused(502, f"The provider at {host} {problem}.", is_final=True)


def _what_happened(error: Exception) -> str:
    """This never uses aiohttp's own words, which can quote the URL's query or the reply."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = error.certificate_error
        problem = cause.verify_message if isinstance(cause, ssl.SSLCertVerificationError) else "it is not valid"
        return f"has a certificate that is not trusted: {problem} (a private CA goes in upstream_ca)"
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "cannot be reached through the proxy that HTTPS_PROXY or HTTP_PROXY names"
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot be reached: {error.os_error.strerror or 'the connection failed'}"
    if isinstance(error, aiohttp.ClientResponseError):
        return "answered with something that is not HTTP"
    return "broke off its reply, or sent one that cannot be decoded"
