"""Works on a long text a slice at a time, with the same result as on the whole.

Python runs no other thread during one call of `re` or `str.encode`. So a thread alone does not keep a long text from
stalling the event loop: each call must be short too.

For a search, only the place where a match may *start* is sliced. The pattern still sees all of the text, so a match of
any length is found, and so is whatever it looks ahead or behind for. No pattern here may match the empty text.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Protocol

# Another request may wait for a slice some dozens of times, so each must take well under a millisecond.
COPIED_CHARS = 1 << 18
SEARCHED_CHARS = 1 << 11
# Up to these sizes, one step is quicker and still short. They cover the usual history and the usual message.
MAX_JOINED_CHARS = 1 << 21
MAX_UNSLICED_CHARS = 1 << 14

_LEADING_FLAGS = re.compile(r"\A\(\?[a-z]+\)")


class Hasher(Protocol):
    def update(self, data: bytes, /) -> None: ...


def slices(text: str) -> Iterator[str]:
    for start in range(0, len(text), COPIED_CHARS):
        yield text[start : start + COPIED_CHARS]


def utf8(text: str) -> bytes:
    """A lone surrogate becomes a single "?", so the characters still agree with those of the text."""
    if len(text) <= COPIED_CHARS:
        return text.encode("utf-8", "replace")
    return b"".join([part.encode("utf-8", "replace") for part in slices(text)])  # This join lets other threads run.


def hash_texts(hasher: Hasher, texts: Sequence[str]) -> None:
    """Adds the texts, with nothing between them. JSON can hold a lone surrogate, which strict UTF-8 would refuse."""
    if sum(map(len, texts)) <= MAX_JOINED_CHARS:
        hasher.update("".join(texts).encode("utf-8", "surrogatepass"))
        return
    for text in texts:
        for part in slices(text):
            hasher.update(part.encode("utf-8", "surrogatepass"))


def search(pattern: re.Pattern[str], text: str, start: int, end: int) -> re.Match[str] | None:
    """As `pattern.search`."""
    while end - start > MAX_UNSLICED_CHARS:
        if skipped := _up_to(pattern, SEARCHED_CHARS).match(text, start, end):
            return pattern.match(text, skipped.end(), end)
        start += SEARCHED_CHARS
    return pattern.search(text, start, end)


def find_all(pattern: re.Pattern[str], text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """As `pattern.finditer`."""
    while len(text) - start > MAX_UNSLICED_CHARS:
        found = search(pattern, text, start, len(text))
        if found is None:
            return
        yield found
        start = found.end()
    yield from pattern.finditer(text, start)


def remove_all(pattern: re.Pattern[str], text: str) -> str:
    """As `pattern.sub` with the empty text."""
    kept, start = [], 0
    for found in find_all(pattern, text):
        kept.append(text[start : found.start()])
        start = found.end()
    return "".join([*kept, text[start:]])


@lru_cache(maxsize=256)
def _up_to(pattern: re.Pattern[str], max_chars: int) -> re.Pattern[str]:
    """A pattern for the text before this one's first match, if that is at most so long."""
    source = _LEADING_FLAGS.sub("", pattern.pattern)  # `pattern.flags` has them.
    end_of_comment = "\n" if pattern.flags & re.VERBOSE else ""
    return re.compile(f"(?s:.{{0,{max_chars}}}?)(?={source}{end_of_comment})", pattern.flags)
