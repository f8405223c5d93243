"""The parts of a scripted stream that several benchmarks write."""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

Json = dict[str, Any]


def pieces(text: str, characters: int) -> Iterator[str]:
    return (text[start : start + characters] for start in range(0, len(text), characters))


def block_events(index: int, opening: Json, kind: str, field: str, deltas: Iterable[str]) -> Iterator[Json]:
    """One content block of the Messages API. Each delta has the type `kind`, and its text under `field`."""
    yield {"type": "content_block_start", "index": index, "content_block": opening}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: delta}}
    yield {"type": "content_block_stop", "index": index}


def named_events(events: Iterable[Json]) -> bytes:
    """Server-sent events that are named after their `type`, as in the Messages and Responses APIs."""
    return b"".join(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event)) for event in events)
