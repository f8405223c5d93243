"""The fast path of a stream. Text chunks are alike but for one string, so only that string needs parsing."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from proxy.dialects.neutral import Json
from proxy.dialects.sse import Event

_TEXT_FIELD = re.compile(rb'"(content|reasoning_content|reasoning)": ?("(?:[^"\\]++|\\.)++")')


class Mould:
    """The bytes around the text of a chunk that was read in full, and around that of the frame written for it."""

    def __init__(self, around_chunk: list[bytes], around_frame: list[bytes], pieces: list[Any], frames: list[bytes]):
        self._around_chunk, self._around_frame = around_chunk, around_frame
        self._pieces, self._frames = pieces, frames
        self.used = False

    @classmethod
    def cast(cls, data: bytes, chunk: Json, fields: dict[str, list[Any]], frames: list[bytes]) -> "Mould | None":
        """From a chunk of one choice, whose frame is the last of `frames`. None unless it holds just one text."""
        choice = chunk["choices"][0]
        delta = choice.get("delta") or {}
        filled = [key for key, value in delta.items() if value and key != "role"]
        if len(filled) != 1 or any(value for key, value in choice.items() if key not in ("index", "delta")):
            return None
        around_chunk, around_frame = _around(data, filled[0]), _around(frames[-1][len(b"data: ") :], filled[0])
        if not around_chunk or not around_frame:
            return None
        around_frame[0] = b"data: " + around_frame[0]
        return cls(around_chunk, around_frame, fields[filled[0]], frames)

    def relay(self, events: Iterator[Event]) -> Event | None:
        """Relay events for as long as they fit. Returns the first that does not."""
        (before, after), (head, tail) = self._around_chunk, self._around_frame
        start, end = len(before), -len(after)
        before, after = before + b'"', b'"' + after
        keep, loads, strings, misfit = self._pieces.append, orjson.loads, [], None
        for event in events:
            name, data = event
            if name or not data.startswith(before) or not data.endswith(after):
                misfit = event
                break
            string = data[start:end]
            try:
                keep(loads(string))  # it opens with a quote, so if it parses it is one string and nothing more
            except orjson.JSONDecodeError:
                misfit = event
                break
            strings.append(string)
        if strings:
            self.used = True
            self._frames.append(head + (tail + head).join(strings) + tail)
        return misfit


def _around(data: bytes, key: str) -> list[bytes] | None:
    """What stands before and after the string of this field of the delta."""
    found = _TEXT_FIELD.search(data)
    if not found or found[1] != key.encode():
        return None
    before, after = data[: found.start(2)], data[found.end(2) :]
    try:  # the proof that it is the delta's own string, and no other of the same name
        probe = orjson.loads(before + b"0" + after)["choices"][0]["delta"][key]
    except (ValueError, LookupError, TypeError):
        return None
    return [before, after] if probe == 0 else None
