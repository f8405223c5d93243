"""Relays the text chunks of a stream without parsing each of them in full.

A reply has hundreds of text chunks, and their bytes differ only in one string:

    {"id":"c1","choices":[{"index":0,"delta":{"content":"Hel"}}]}
    {"id":"c1","choices":[{"index":0,"delta":{"content":"lo"}}]}

Once one of them has been read in full and relayed, it becomes a template: the bytes before and after the string, both
in the chunk and in the frame that the client got. A later chunk fits if it has the same bytes before and after, and
what lies between parses as one JSON string. Such a chunk cannot hold a call, since all the rest of it has been checked.
Any other chunk is read in full. This takes 3 to 11 times less CPU for each chunk than reading all of them in full.

OpenAI ends each chunk with random padding, which hides the length of its text on the network. The padding is cut off
before a chunk is compared, and put back on the client's frame.

With a text filter, the content of the chunks that came together is joined, filtered, and sent as one frame.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import orjson

from proxy.dialects import jsonio
from proxy.dialects.sse import Event, FrameBuffer
from proxy.dialects.types import Json

_TEXT_FIELD = re.compile(rb'"(content|reasoning_content|reasoning)": ?("(?:[^"\\]++|\\.)*+")')
_PADDING = re.compile(rb', ?"obfuscation": ?"[A-Za-z0-9]*"}')


class _Surroundings(NamedTuple):
    """The bytes before and after the quoted string of a chunk's text, without any padding."""

    before: bytes
    after: bytes


class TextChunkTemplate:
    def __init__(
        self,
        in_chunk: _Surroundings,
        in_frame: _Surroundings,
        is_padded: bool,
        pieces: list[Any],
        frames: FrameBuffer,
        filter_text: Callable[[str], str] | None,
    ) -> None:
        self._opening = in_chunk.before + b'"'
        self._closing = b'"' + in_chunk.after
        self._string_position = slice(len(in_chunk.before), -len(in_chunk.after))
        self._frame_start = b"data: " + in_frame.before
        self._before_padding = in_frame.after
        self._frame_end = b"\n\n" if is_padded else in_frame.after + b"\n\n"
        self._is_padded = is_padded
        self._pieces = pieces  # Each text is added here, as it would be by reading its chunk in full.
        self._frames = frames
        self._filter_text = filter_text

    @classmethod
    def from_chunk(
        cls,
        data: bytes,
        chunk: Json,
        frame: bytes,
        fields: dict[str, list[Any]],
        frames: FrameBuffer,
        filter_content: Callable[[str], str] | None,
    ) -> "TextChunkTemplate | None":
        """From a chunk of one choice, and the frame written for it. Gives None unless it holds just one text."""
        choice = chunk["choices"][0]
        if any(value for key, value in choice.items() if key not in ("index", "delta")):
            return None
        delta = choice.get("delta") or {}
        filled = [key for key, value in delta.items() if value and key != "role"]
        if len(filled) != 1:
            return None

        key = filled[0]
        is_padded = "obfuscation" in chunk
        in_chunk = _find_surroundings(data, key, is_padded)
        in_frame = _find_surroundings(frame.removeprefix(b"data: ").rstrip(), key, is_padded)
        if in_chunk is None or in_frame is None:
            return None
        return cls(in_chunk, in_frame, is_padded, fields[key], frames, filter_content if key == "content" else None)

    def relay_while_fitting(self, events: Iterable[Event]) -> int:
        """Relay events for as long as they fit, and give their number."""
        strings, paddings = self._cut_while_fitting(events)
        if not strings or (text := _joined_text(strings)) is None:
            return 0
        count = len(strings)
        self._pieces.append(text)
        if self._filter_text:
            text = self._filter_text(text)
            strings = [jsonio.dumps(text)] if text else []
            paddings = paddings[count - 1 :]
        if self._is_padded:
            strings = list(map(self._before_padding.join, zip(strings, paddings, strict=False)))
        if strings:
            # Joining a whole burst at once is quicker than building each of its frames.
            between_frames = self._frame_end + self._frame_start
            self._frames.write(self._frame_start + between_frames.join(strings) + self._frame_end)
        return count

    def _cut_while_fitting(self, events: Iterable[Event]) -> tuple[list[bytes], list[bytes]]:
        """What each chunk has in the place of the template's string, and its padding."""
        opening, closing, position, is_padded = self._opening, self._closing, self._string_position, self._is_padded
        strings, paddings = [], []
        for name, data in events:
            if is_padded:
                data, padding = _split_padding(data)
                paddings.append(padding)
            if name or not data.startswith(opening) or not data.endswith(closing):
                break
            strings.append(data[position])
        return strings, paddings


def _joined_text(strings: list[bytes]) -> str | None:
    """Their text, or None unless each is one JSON string and nothing more. Each must open with a quote.

    They are parsed as one list. A JSON string cannot hold a line break, so none can run on into the next.
    """
    try:
        texts = orjson.loads(b"[" + b",\n".join(strings) + b"]")
        return "".join(texts) if len(texts) == len(strings) else None
    except (orjson.JSONDecodeError, TypeError):
        return None


def _split_padding(data: bytes) -> tuple[bytes, bytes]:
    """What stands before the padding, and the padding. Both are empty if there is none, and so fit no template."""
    start = data.rfind(b",")
    if start > 0 and _PADDING.fullmatch(data, start):
        return data[:start], data[start:]
    return b"", b""


def _find_surroundings(data: bytes, key: str, is_padded: bool) -> _Surroundings | None:
    padding = b""
    if is_padded:
        data, padding = _split_padding(data)
    found = _TEXT_FIELD.search(data)
    if not found or found[1] != key.encode():
        return None
    before, after = data[: found.start(2)], data[found.end(2) :]

    # The pattern may have found a field of the same name elsewhere. So put a 0 in the string's place, and see whether
    # it turns up in the delta.
    try:
        value = orjson.loads(before + b"0" + after + padding)["choices"][0]["delta"][key]
    except (ValueError, LookupError, TypeError):
        return None
    return _Surroundings(before, after) if value == 0 else None
