"""Masking a copy of what goes into the log. Traffic never passes through here."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import re2

from proxy.audit.detectors import PERSONAL, SECRETS, Detector, Span, is_secret_name

MASK = "[REDACTED]"
BUILT_IN = ("secrets", "personal", "arguments")

Custom = Callable[[str, Any], Any]
_DEPTH = 200  # what lies deeper is masked unread
_SHORTEST_CARD = 10**12


class Redactor:
    """Applies the policies in order, then the patterns."""

    def __init__(self, policies: Sequence[str | Custom], patterns: Sequence[str] = ()) -> None:
        self.hides_all_values = "arguments" in policies
        self._steps: list[Callable[[Any], Any]] = []
        self._scrubbers: list[_Scrubber] = []
        for policy in policies:
            if callable(policy):
                self._steps.append(partial(_customise, policy))
            elif policy == "arguments":
                self._steps.append(_mask_every_value)
            elif policy in BUILT_IN:
                self._scrubber().add(policy)
            else:
                raise ValueError(f'unknown redaction policy "{policy}": use {", ".join(BUILT_IN)} or "module:function"')
        if patterns:
            self._scrubber().patterns = [_compile(pattern) for pattern in patterns]

    def args(self, value: Any) -> Any:
        """A masked copy of any JSON value."""
        for step in self._steps:
            value = step(value)
        return value

    def text(self, text: str) -> str:
        """A reason, a note or an error, masked by shape and by pattern."""
        for scrubber in self._scrubbers:
            text = scrubber.text(text)
        return text

    def _scrubber(self) -> "_Scrubber":
        """Neighbouring policies share one walk over the value."""
        if not self._scrubbers or self._steps[-1] is not self._scrubbers[-1]:
            self._scrubbers.append(_Scrubber())
            self._steps.append(self._scrubbers[-1])
        return self._scrubbers[-1]


class _Scrubber:
    """Masks by shape, by field name and by pattern, in values and in keys."""

    def __init__(self) -> None:
        self.patterns: list[Any] = []
        self._detectors: tuple[Detector, ...] = ()
        self._hints: Any = None
        self._by_name = False

    def add(self, policy: str) -> None:
        self._detectors += SECRETS if policy == "secrets" else PERSONAL
        self._by_name |= policy == "secrets"

    def __call__(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if depth > _DEPTH:
            return MASK
        if isinstance(value, dict):
            return self._fields(value, depth + 1)
        if isinstance(value, list | tuple):
            return [self(item, depth + 1) for item in value]
        if value is None or isinstance(value, bool) or not (self.patterns or abs(value) >= _SHORTEST_CARD):
            return value
        written = str(value)
        return value if self.text(written) == written else MASK

    def text(self, text: str) -> str:
        """Everything is sought in the text as it came, so that one mask cannot hide part of another's match."""
        encoded = text.encode("utf-8", "replace")  # a lone surrogate becomes one "?", so places still agree
        if self._hints is None and self._detectors:
            self._hints = _hints(self._detectors)
        hinted = self._hints.Match(encoded) if self._detectors else None
        if not hinted and not self.patterns:
            return text
        spans = [span for index in hinted or () for span in _detect(self._detectors[index], text)]
        for pattern in self.patterns:
            spans += [match.span() for match in pattern.finditer(encoded.decode()) if match.end() > match.start()]
        return _mask_spans(text, spans) if spans else text

    def _fields(self, fields: dict[str, Any], depth: int) -> dict[str, Any]:
        copy: dict[str, Any] = {}
        for key, value in fields.items():
            is_secret = self._by_name and is_secret_name(_name_of(key, fields)) and not isinstance(value, bool | None)
            shown = self.text(key)
            if shown in copy:  # two keys were masked alike
                shown = f"{shown} {len(copy) + 1}"
            copy[shown] = MASK if is_secret else self(value, depth)
        return copy


def _name_of(key: str, fields: dict[str, Any]) -> str:
    """Headers and variables often come as {"name": "API_KEY", "value": ...}."""
    if key != "value":
        return key
    name = fields.get("name") or fields.get("key")
    return name if isinstance(name, str) else key


def _options() -> Any:
    options = re2.Options()
    options.log_errors = False
    return options


@cache
def _hints(detectors: tuple[Detector, ...]) -> Any:
    hints = re2.Set.SearchSet(_options())
    for detector in detectors:
        hints.Add(detector.hint)
    hints.Compile()
    return hints


def _compile(pattern: str) -> Any:
    try:
        return re2.compile(pattern, _options())
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(f"the redaction pattern {pattern!r} does not compile: {cause}") from error


def _detect(detector: Detector, text: str) -> Iterator[Span]:
    pattern, place = re.compile(detector.pattern), 0
    while match := pattern.search(text, place):
        span = detector.confirm(match)
        if span:
            yield span
        place = max(span[1] if span else 0, match.start() + 1)


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    parts, place = [], 0
    for start, end in sorted(spans):
        if start >= place:
            parts += [text[place:start], MASK]
        place = max(place, end)
    return "".join(parts) + text[place:]


def _mask_every_value(value: Any, depth: int = 0) -> Any:
    if isinstance(value, dict) and depth <= _DEPTH:
        return {key: _mask_every_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth <= _DEPTH:
        return [_mask_every_value(item, depth + 1) for item in value]
    return MASK


def _customise(function: Custom, value: Any, key: str = "", depth: int = 0) -> Any:
    """Calls the function on every field, innermost first, so that it only ever holds a copy.

    The items of a list come under the list's key. A null stays, as the function cannot say to keep it.
    """
    if depth > _DEPTH:
        return MASK
    if isinstance(value, dict):
        fields = ((name, item, _customise(function, item, name, depth + 1)) for name, item in value.items())
        value = {name: new for name, old, new in fields if new is not None or old is None}
        if depth == 0:
            return value
    elif isinstance(value, list | tuple):
        items = ((item, _customise(function, item, key, depth + 1)) for item in value)
        value = [new for old, new in items if new is not None or old is None]
    try:
        answer = function(key, value)
        return answer if answer is value else json.loads(json.dumps(answer, allow_nan=False))
    except Exception:
        return MASK
