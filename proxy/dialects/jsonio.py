"""JSON on the wire.

orjson is fast, but it does not read everything as a tool would. It keeps only the last of two equal keys, turns an
integer past 64 bits into a float, and rejects a BOM, NaN and lone surrogates, which real clients send. So there are
three ways to read, and each uses the standard library wherever orjson would not do for its purpose:

    loads        to look at a value
    loads_whole  to edit a value and write it out again, so no number may change
    loads_exact  to judge a call, so no repeated key may be lost either

A large text always goes to the standard library. To read or write one, orjson reserves about ten times its size,
crashes the process if that fails, and lets no other thread run until it is done.
"""

import json
from collections.abc import Callable
from hashlib import sha256
from io import BytesIO
from itertools import compress
from typing import Any

import orjson

from proxy.offload import Pacer
from rules.text.slices import hash_texts, slices

# An integer of 19 digits or more may not fit 64 bits. Mapping all digits to one byte finds such a run much faster
# than a regular expression does.
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
_CONTAINERS = (dict, list)
MAX_ORJSON_BYTES = 4 * 1024 * 1024
_MAX_WALKED_LEVELS = 16

_BuildObject = Callable[[list[tuple[str, Any]]], dict[str, Any]]
_compact = json.JSONEncoder(separators=(",", ":")).encode


class WithRepeatedKeys(dict[str, Any]):
    """An object that repeats a key. It reads as its last values, and `as_written` still shows them all."""

    pairs: list[tuple[str, Any]]


_PARSED_CONTAINERS = frozenset({dict, list, WithRepeatedKeys})


def loads(raw: bytes | str) -> Any:
    """Raises ValueError, as the other two do."""
    if len(raw) > MAX_ORJSON_BYTES:
        return _standard(raw)
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:
        return _standard(raw)  # It reads what only orjson rejects, and has better messages for the rest.


def loads_whole(raw: bytes) -> Any:
    return _standard(raw) if _needs_exact_numbers(raw) else loads(raw)


def whole(loaded: Any, raw: bytes) -> Any:
    """What `loads_whole` gives, for one who has what `loads` gave. That is nearly always the same value."""
    return _standard(raw) if _needs_exact_numbers(raw) else loaded


def loads_exact(raw: bytes | str) -> tuple[Any, bool]:
    """The value, and whether every parser would read these bytes alike: an object, with no BOM or repeated key."""
    is_unambiguous = raw.lstrip()[:1] in (b"{", "{")
    if isinstance(raw, bytes) and (value := _read_if_exact(raw)) is not None:
        return value, is_unambiguous

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal is_unambiguous
        built = dict(pairs)
        if len(built) < len(pairs):
            is_unambiguous = False
            built = WithRepeatedKeys(built)
            built.pairs = pairs
        return built

    value = _standard(raw, build)
    return value, is_unambiguous


def _read_if_exact(raw: bytes) -> Any:
    """What orjson reads, or None unless it surely altered nothing.

    If it dropped a repeated key, the value has fewer colons when it is written again. Only a colon that came as
    the escape \\u003a could hide that, so such a text is left to the standard library.
    """
    if len(raw) > MAX_ORJSON_BYTES or b"\\u003" in raw or _has_long_number(raw):
        return None
    try:
        value = orjson.loads(raw)
        return value if orjson.dumps(value).count(b":") == raw.count(b":") else None
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None


def _needs_exact_numbers(raw: bytes) -> bool:
    return len(raw) <= MAX_ORJSON_BYTES and _has_long_number(raw)


def _has_long_number(raw: bytes) -> bool:
    return _LONG_NUMBER in raw.translate(_DIGITS_AS_ZERO)


def _standard(raw: bytes | str, build: _BuildObject | None = None) -> Any:
    try:
        if len(raw) > MAX_ORJSON_BYTES:
            return _read_in_steps(raw, build)
        return json.loads(_decoded(raw), object_pairs_hook=build)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _read_in_steps(raw: bytes | str, build: _BuildObject | None) -> Any:
    """The hooks change no value. They are the only places where the parser lets other threads run."""
    pacer = Pacer()
    return json.loads(
        pacer.after(_decoded(raw)),
        object_hook=pacer.after,
        object_pairs_hook=(lambda pairs: pacer.after(build(pairs))) if build else None,
        parse_int=lambda digits: pacer.after(int(digits)),
        parse_float=lambda digits: pacer.after(float(digits)),
    )


def _decoded(raw: bytes | str) -> str:
    return raw.decode("utf-8-sig") if isinstance(raw, bytes) else raw


def dumps(value: Any, *, expected_bytes: int = 0) -> bytes:
    if expected_bytes > MAX_ORJSON_BYTES:
        output = BytesIO()
        _write_in_steps(value, output, Pacer(), _MAX_WALKED_LEVELS)
        return output.getvalue()
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # It has a lone surrogate, a huge integer, or deep nesting.
        return _compact(value).encode()


def _write_in_steps(value: Any, output: BytesIO, pacer: Pacer, levels: int) -> None:
    """Writes what `_compact` gives, which would let no other thread run. Below so many levels, the rest is one step."""
    if isinstance(value, str):
        output.write(b'"')
        for part in slices(value):
            output.write(pacer.after(_compact(part)[1:-1].encode()))
        output.write(b'"')
    elif isinstance(value, dict) and levels:
        output.write(b"{")
        for index, (key, item) in enumerate(value.items()):
            output.write(f"{',' if index else ''}{_compact(key)}:".encode())
            _write_in_steps(item, output, pacer, levels - 1)
        output.write(b"}")
    elif isinstance(value, list) and levels:
        output.write(b"[")
        for index, item in enumerate(value):
            output.write(b"," if index else b"")
            _write_in_steps(item, output, pacer, levels - 1)
        output.write(b"]")
    else:
        output.write(_compact(value).encode())


def digest(value: Any) -> bytes:
    """A hash of a value, which may hold a very long string such as an image."""
    return sha256(dumps(_shortened(value, _MAX_WALKED_LEVELS))).digest()


def _shortened(value: Any, levels: int) -> Any:
    """The value with a hash in place of each long string. Below so many levels, the rest counts as one string."""
    if isinstance(value, _CONTAINERS) and not levels:
        value = json.dumps(value)
    if isinstance(value, dict):
        return {_shortened(key, 0): _shortened(item, levels - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, levels - 1) for item in value]
    if not isinstance(value, str) or len(value) <= MAX_ORJSON_BYTES:
        return value
    hasher = sha256()
    hash_texts(hasher, [value])
    return hasher.hexdigest()


def as_written(value: Any) -> str:
    """The text of arguments that came as an object from `loads_exact`, repeated keys included."""
    if isinstance(value, dict):
        pairs = value.pairs if isinstance(value, WithRepeatedKeys) else value.items()
        return "{" + ",".join([f"{json.dumps(key)}:{as_written(item)}" for key, item in pairs]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([as_written(item) for item in value]) + "]"
    return json.dumps(value)


def is_deeper_than(value: Any, max_levels: int) -> bool:
    """Whether a parsed value has more levels than this. It goes level by level, since recursion could overflow."""
    level = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(max_levels):
        children: list[Any] = []
        for container in level:
            if type(container) is dict:
                children += container.values()
            elif isinstance(container, WithRepeatedKeys):
                children += [child for _, child in container.pairs]
            else:
                children += container
        level = list(compress(children, map(_PARSED_CONTAINERS.__contains__, map(type, children))))
        if not level:
            return False
    return bool(level)


def holds_only_scalars(fields: dict[str, Any]) -> bool:
    return _PARSED_CONTAINERS.isdisjoint(map(type, fields.values()))


def string_or_empty(value: Any) -> str:
    return value if isinstance(value, str) else ""


def list_or_empty(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def without(source: dict[str, Any], *keys: str) -> dict[str, Any]:
    """A copy of an object that lacks these keys."""
    rest = dict(source)
    for key in keys:
        rest.pop(key, None)
    return rest
