"""Reading one round of the provider's reply.

Some providers stream when they were not asked to, or send the wrong content type. So the first byte that is not
padding decides: a JSON body begins with a bracket, and anything else is read as a stream of events.
"""

from proxy.dialects.base import Exchange
from proxy.dialects.sse import BOM, Splitter
from proxy.dialects.types import BadReply, Reply

_PADDING = BOM + b" \t\r\n"


class Receiver:
    def __init__(self, exchange: Exchange, max_bytes: int) -> None:
        self._exchange = exchange
        self._bytes_left = max_bytes
        self._buffered: list[bytes] = []
        self._is_json = False
        self._splitter: Splitter | None = None  # set once the reply is known to be a stream

    @property
    def unread_bytes(self) -> int:
        """How much `close` has to parse."""
        return sum(map(len, self._buffered)) if self._is_json else 0

    def feed(self, data: bytes) -> bytes:
        """Returns what the client may be sent at once."""
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise BadReply("its reply is larger than [limits] body_mib")
        if self._splitter is not None:
            return self._exchange.read_events(self._splitter.feed(data))

        self._buffered.append(data)
        if self._is_json:
            return b""
        first_byte = data.lstrip(_PADDING)[:1]
        if not first_byte:
            return b""
        if first_byte in (b"{", b"["):
            self._is_json = True
            return b""
        self._splitter = Splitter()
        return self._exchange.read_events(self._splitter.feed(b"".join(self._buffered)))

    def close(self) -> tuple[Reply, bytes]:
        """Returns the whole reply, and the last of what the client may be sent before the calls are judged."""
        if self._splitter is not None:
            rest = self._exchange.read_events(self._splitter.close())
            return self._exchange.end_of_stream(), rest
        if not self._is_json:
            raise BadReply("its reply is empty", is_transient=True)
        return self._exchange.read_whole(b"".join(self._buffered))
