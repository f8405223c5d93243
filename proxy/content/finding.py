"""Finds the values that one mask covers in one text.

A value has two forms: what it is, and how the text writes it. They differ where the text is JSON, in which `Zoë` may be
written `Zo\\u00eb`. A tool must get the first, and the second must not reach the provider.

A client sends its whole history in every request, so the findings are cached by the digest of their text.
"""

import re
from collections.abc import Iterator
from hashlib import sha256
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from proxy.content.spellings import Spelling, is_word, spellings_of
from rules.masks import kind_from
from rules.policy import Mask
from rules.provenance.parsing import parse
from rules.provenance.records import all_records, field_values, scalars
from rules.text.detectors import BY_KIND, Detection
from rules.text.escapes import Decoded, unescape, unescape_with_offsets
from rules.text.slices import hash_texts

# The cache holds about this many bytes. That is enough for some hundreds of long conversations.
MAX_CACHED_BYTES = 16 * 1024 * 1024
_BYTES_PER_ENTRY = 200

_JSON_START = re.compile(r"""[\s\ufeff]*+(?:\{\s*+["']|\[\s*+["'{\[\d]|")""")


class Found(NamedTuple):
    kind: str
    value: str
    spellings: tuple[Spelling, ...]


class MaskFinder:
    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        self._detections: list[tuple[str, Detection]] = [(kind, Detection(BY_KIND[kind])) for kind in mask.find]
        if mask.patterns:
            self._detections.append((kind_from(mask.name), Detection((), mask.patterns)))
        self._cache: LRUCache[bytes, list[Found]] = LRUCache(MAX_CACHED_BYTES, getsizeof=_size_of)
        self._lock = Lock()  # A long text is searched in a thread.

    def find(self, text: str) -> list[Found]:
        found = list(dict.fromkeys([*self._detected(text), *self._in_fields(text)]))
        if _size_of(found) <= MAX_CACHED_BYTES:
            key = _digest(text)
            with self._lock:
                self._cache[key] = found
        return found

    def cached(self, text: str) -> list[Found] | None:
        """What `find` gave for this text, if that is still known."""
        key = _digest(text)
        with self._lock:
            return self._cache.get(key)

    def _detected(self, text: str) -> Iterator[Found]:
        """The text is searched as it is written, and with its escapes decoded."""
        if not self._detections:
            return
        is_json = _JSON_START.match(text) is not None
        decoded = unescape_with_offsets(text)
        spans = []
        for kind, detection in self._detections:
            for start, end in detection.spans(text):
                # In `\nann@corp.example`, the first n is no part of the address.
                if not (is_json and decoded.is_inside_escape(start)):
                    spans.append((start, end, kind))
            if decoded.text != text:
                spans += [(*decoded.in_original(span), kind) for span in detection.spans(decoded.text)]
        for start, end, kind in _merged(spans):
            written = text[start:end]
            value = unescape(written) if is_json else written
            yield Found(kind, value, spellings_of(kind, value, written, was_word=is_word(text, (start, end))))

    def _in_fields(self, text: str) -> Iterator[Found]:
        fields = [field for field in self.mask.fields if field.rpartition(".")[2] in text]
        if not fields:
            return
        records = all_records(parse(text))
        decoded = unescape_with_offsets(text)
        for field in fields:
            values = field_values(records, field)
            values.update(scalars([record.get(field) for record in records]))
            values.update(_quoted_values(field, text), _quoted_values(field, decoded.text))
            for value in sorted(values):
                if value.strip():
                    kind, written = kind_from(field), _as_written(value, text, decoded)
                    yield Found(kind, value, spellings_of(kind, value, written, was_word=True))


def _size_of(found: list[Found]) -> int:
    return _BYTES_PER_ENTRY + sum(_BYTES_PER_ENTRY + len(text) for one in found for text, _ in one.spellings)


def _digest(text: str) -> bytes:
    hasher = sha256()
    hash_texts(hasher, [text])
    return hasher.digest()


def _merged(spans: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """Spans that overlap become one, of the first one's kind."""
    merged: list[tuple[int, int, str]] = []
    for start, end, kind in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2]
        else:
            merged.append((start, end, kind))
    return merged


def _quoted_values(field: str, text: str) -> Iterator[str]:
    """A result that does not parse may still have the field: its JSON was cut short, or stands in a longer text."""
    value = r"""(?:"((?:[^"\\\n]|\\.)*+)|'((?:[^'\\\n]|\\.)*+)|(-?\d[\d.]*+))"""
    for found in re.finditer(rf"""["']{re.escape(field)}["']\s*+:\s*+{value}""", text):
        yield unescape(found[found.lastindex or 0])


def _as_written(value: str, text: str, decoded: Decoded) -> str:
    """The text may escape a field's value. YAML may also fold it over several lines, and double its quotes."""
    if value in text:
        return value
    if (start := decoded.text.find(value)) >= 0:
        return text[slice(*decoded.in_original((start, start + len(value))))]
    pattern = r"\s++".join(map(re.escape, value.split())).replace("'", "''?")
    twice_decoded = unescape_with_offsets(decoded.text)
    if found := re.search(pattern, decoded.text):
        return text[slice(*decoded.in_original(found.span()))]
    if found := re.search(pattern, twice_decoded.text):
        return text[slice(*decoded.in_original(twice_decoded.in_original(found.span())))]
    return value
