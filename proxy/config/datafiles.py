"""Reads what a [data.NAME] source holds, strictly: a policy must not rest on a guess."""

import datetime
import json
import math
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from proxy.config.files import decode
from proxy.config.masking import mask_words
from proxy.config.settings import MIB

_LARGEST_FILE = 64 * MIB


class DataError(Exception):
    """Its text says why, and follows the source's name."""


def read_bytes(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise DataError("is not a regular file")
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise DataError(f"cannot be read: {error.strerror}") from None
    if len(raw) > _LARGEST_FILE:
        raise DataError(f"is larger than {_LARGEST_FILE // MIB} MiB")
    return raw


def parse(raw: bytes, *, toml: bool = False) -> Any:
    try:
        text = re.sub(r"\r+\n|\r", "\n", decode(raw).lstrip("\ufeff"))
        if toml:
            return _as_json(tomllib.loads(text, parse_float=_finite))
        if not text.strip():
            raise DataError("is empty")
        return json.loads(text, object_pairs_hook=_no_repeats, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError:
        raise DataError("is not UTF-8 text") from None
    except RecursionError:
        raise DataError("is nested too deeply") from None
    except ValueError as error:
        raise DataError(f"is not valid {'TOML' if toml else 'JSON'}: {mask_words(str(error)[:300])}") from None


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {key[:80]!r} is written twice")
        fields[key] = value
    return fields


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _as_json(value: Any) -> Any:
    """Dates become ISO 8601 text, so a rule reads the same thing from either format."""
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_as_json(inner) for inner in value]
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value
