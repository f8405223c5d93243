"""Masks a copy of what goes into the log. What is sent to the client or the provider never passes through here.

A Redactor is a list of steps, in the order of the [redaction] policies. Each takes a JSON value and returns a copy:

- "secrets", "personal" and the user's patterns are applied by a `_Scrubber`, which masks only the parts that match.
- "arguments" masks every value, and keeps the keys.
- "module:function" calls the user's function on every field.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

from rules.text.detectors import COMMAND_PASSWORDS, PERSONAL, SECRETS, Detection, Span, is_secret_name

MASK = "[REDACTED]"
BUILT_IN = ("secrets", "personal", "arguments")

CustomPolicy = Callable[[str, Any], Any]

MAX_DEPTH = 200  # Anything nested deeper is masked without being read, so that the walk cannot exhaust the stack.
MIN_CARD_NUMBER = 10**12  # A card has at least 13 digits. No built-in detector matches a smaller number.
MAX_CACHED_NAMES = 1024
MAX_CACHED_NAME_CHARS = 128

_COMMAND_PASSWORDS = Detection(COMMAND_PASSWORDS)
_SHELL_SYNTAX = re.compile(r"""[\s"'\\;|&$<>(){}]""")


class Redactor:
    """Applies the policies in order, then the patterns."""

    def __init__(self, policies: Sequence[str | CustomPolicy], patterns: Sequence[str] = ()) -> None:
        self.hides_all_values = "arguments" in policies
        self._steps: list[Callable[[Any], Any]] = []
        self._scrubbers: list[_Scrubber] = []
        self._cached_text = lru_cache(MAX_CACHED_NAMES)(self.text)
        for policy in policies:
            if callable(policy):
                self._steps.append(partial(_apply_custom_policy, policy))
            elif policy == "arguments":
                self._steps.append(_mask_every_value)
            elif policy in BUILT_IN:
                self._current_scrubber().add(policy)
            else:
                raise ValueError(f'unknown redaction policy "{policy}": use {", ".join(BUILT_IN)} or "module:function"')
        if patterns:
            self._current_scrubber().add_patterns(patterns)

    def args(self, value: Any) -> Any:
        """A masked copy of any JSON value."""
        for step in self._steps:
            value = step(value)
        return value

    def text(self, text: str) -> str:
        """A reason, a note or an error, masked by the detectors and the patterns."""
        for scrubber in self._scrubbers:
            text = scrubber.text(text)
        return text

    def name(self, name: str) -> str:
        """Like `text`, for a tool's name. Every record has one, and they are few."""
        return self._cached_text(name) if len(name) <= MAX_CACHED_NAME_CHARS else self.text(name)

    def _current_scrubber(self) -> "_Scrubber":
        """The last step if it is a scrubber, or else a new one. Policies that follow each other then share one walk."""
        if not self._scrubbers or self._steps[-1] is not self._scrubbers[-1]:
            self._scrubbers.append(_Scrubber())
            self._steps.append(self._scrubbers[-1])
        return self._scrubbers[-1]


class _Scrubber:
    """Masks what the detectors and the patterns find in values and keys, and the values of fields named as secrets."""

    def __init__(self) -> None:
        self._detection = Detection(())
        self._masks_by_name = False

    def add(self, policy: str) -> None:
        self._masks_by_name |= policy == "secrets"
        self._detection = Detection(self._detection.detectors + (SECRETS if policy == "secrets" else PERSONAL))

    def add_patterns(self, patterns: Sequence[str]) -> None:
        self._detection = Detection(self._detection.detectors, patterns)

    def __call__(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if depth > MAX_DEPTH:
            return MASK
        if isinstance(value, dict):
            return self._fields(value, depth + 1)
        if isinstance(value, list | tuple):
            items = _mask_argument_list(value) if self._masks_by_name else value
            return [self(item, depth + 1) for item in items]
        if value is None or isinstance(value, bool):
            return value
        if self._detection.patterns or abs(value) >= MIN_CARD_NUMBER:
            digits = str(value)
            if self.text(digits) != digits:
                return MASK
        return value

    def text(self, text: str) -> str:
        """All searches run on the original text. Otherwise one mask could break up what another would have found."""
        spans = self._detection.spans(text)
        return _mask_spans(text, spans) if spans else text

    def _fields(self, fields: dict[str, Any], depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, value in fields.items():
            masked_key = self.text(key)
            if masked_key in copy:  # Two keys were masked to the same text, and neither value may be lost.
                masked_key = f"{masked_key} {len(copy) + 1}"
            has_secret_name = self._masks_by_name and is_secret_name(_field_name(key, fields))
            if has_secret_name and not isinstance(value, bool | None):
                copy[masked_key] = MASK
            else:
                copy[masked_key] = self(value, depth)
        return copy


def _mask_argument_list(words: Sequence[Any]) -> Sequence[Any]:
    """In ["psql", "--password", "..."], only the words before a password show it, so the list is read as a line."""
    if not all(isinstance(word, str) for word in words) or not any(word.startswith("-") for word in words):
        return words
    # Each word must stay one word of the same length, whatever it holds.
    line = " ".join(_SHELL_SYNTAX.sub("_", word) for word in words)
    offsets = list(accumulate((len(word) + 1 for word in words), initial=0))
    masked = list(words)
    starts = [start for start, _ in _COMMAND_PASSWORDS.spans(line)]
    for start in sorted(starts, reverse=True):
        index = bisect_right(offsets, start) - 1
        masked[index] = words[index][: start - offsets[index]] + MASK
    return masked


def _field_name(key: str, fields: dict[str, Any]) -> str:
    """The key, except in a pair such as {"name": "API_KEY", "value": ...}, which is common for headers."""
    if key != "value":
        return key
    name = fields.get("name") or fields.get("key")
    return name if isinstance(name, str) else key


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Spans that overlap become one mask."""
    parts = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join(parts) + text[position:]


def _mask_every_value(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        return MASK
    if isinstance(value, dict):
        return {key: _mask_every_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mask_every_value(item, depth + 1) for item in value]
    return MASK


def _apply_custom_policy(function: CustomPolicy, value: Any, key: str = "", depth: int = 0) -> Any:
    """Calls the user's function on every field, innermost first, so that it only ever receives a copy.

    The items of a list are passed with the list's key. The function drops a field by returning None. A field that was
    null already is kept, because the function would have no way to say so.
    """
    if depth > MAX_DEPTH:
        return MASK
    if isinstance(value, dict):
        fields = {}
        for name, item in value.items():
            masked = _apply_custom_policy(function, item, name, depth + 1)
            if masked is not None or item is None:
                fields[name] = masked
        if depth == 0:  # The arguments as a whole are not a field.
            return fields
        value = fields
    elif isinstance(value, list | tuple):
        items = []
        for item in value:
            masked = _apply_custom_policy(function, item, key, depth + 1)
            if masked is not None or item is None:
                items.append(masked)
        value = items
    try:
        answer = function(key, value)
        if answer is value:
            return value
        return json.loads(json.dumps(answer, allow_nan=False))  # The log can store only JSON.
    except Exception:
        return MASK
