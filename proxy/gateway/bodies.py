"""Reading a request's body, which aiohttp decompresses on the way, within its limits."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from proxy.config.settings import Limits
from proxy.gateway.errors import Refused

ENCODINGS = ("", "identity", "gzip", "deflate", "zstd", "br")


async def read_body(request: web.BaseRequest, limits: Limits) -> bytes:
    if request.headers.get("content-encoding", "").lower() not in ENCODINGS:
        raise Refused(400, "Ecluse reads a body that is plain, or compressed once with gzip, deflate or zstd.")
    if (request.content_length or 0) > limits.body_bytes:
        raise _too_large(limits)
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # or aiohttp would take the reply for begun
    content = request.content
    try:
        parts = [content.read_nowait()]  # a small body is here already, and needs no timer
        size = len(parts[0])
        while size <= limits.body_bytes and not content.at_eof():
            async with asyncio.timeout(limits.silence):
                parts.append(await content.readany())
            size += len(parts[-1])
    except TimeoutError:
        raise Refused(408, "The request's body stopped coming for longer than [limits] silence.") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise Refused(400, "The request's body is cut short, or is not compressed as Content-Encoding says.") from None
    if size > limits.body_bytes:
        raise _too_large(limits)
    return b"".join(parts)


def _too_large(limits: Limits) -> Refused:
    return Refused(413, f"The request is larger than {limits.body_mib:g} MiB ([limits] body_mib).")
