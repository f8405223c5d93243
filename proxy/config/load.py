"""Finds, reads and checks the configuration file. Loading imports no hook and needs no key."""

import codecs
import hashlib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from proxy.config import wording
from proxy.config.addresses import Address, upstream_url
from proxy.config.checks import cross_check
from proxy.config.errors import ConfigError, Source
from proxy.config.places import Places, SettingPath
from proxy.config.settings import MIB, Settings, database_location
from rules.mistakes import Mistake

__all__ = ["Config", "ConfigError", "decode", "find", "load", "loads"]

_LARGEST_FILE = 8 * MIB
_DEEPEST = 64
_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")


@dataclass(frozen=True, eq=False)
class Config:
    settings: Settings
    path: Path  # absolute
    text: str = field(repr=False)
    hash: str

    @property
    def folder(self) -> Path:
        return self.path.parent

    def resolve(self, relative: str | Path) -> Path:
        return self.folder / os.path.expanduser(relative)

    def database(self, environ: Mapping[str, str] = os.environ) -> str:
        """An absolute file path, or a postgresql:// URL."""
        location = self.settings.server.database
        if variable := self.settings.server.database_env:
            value = environ.get(variable, "").strip()
            try:
                location = database_location(value)
            except ValueError as error:
                fault = str(error).partition("\n")[0] if value else "is not set"
                raise self.error(("server", "database_env"), f"the variable {variable} {fault}") from None
        return location if location.startswith("postgresql://") else str(self.resolve(location))

    def line_of(self, path: SettingPath) -> int:
        """The line of a setting such as ("guards", 0, "tools"), or of the nearest table around it."""
        return Source(self.path, self.text).line_at(Places(self.text).start_of(path))

    def error(self, path: SettingPath, message: str, hint: str | None = None) -> ConfigError:
        """For a mistake that shows only when a setting is used."""
        return Source(self.path, self.text).error([Mistake(path, message, hint)])


def find(path: str | None) -> Path:
    return Path(os.path.expanduser(path or os.environ.get("ECLUSE_CONFIG") or "ecluse.toml"))


def load(path: str | Path, *, listen: str | None = None, upstream: str | None = None) -> Config:
    try:
        with open(path, "rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file\nRun `ecluse init` to write one, or name one with --config.") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > _LARGEST_FILE:
        raise ConfigError(f"{path}: larger than {_LARGEST_FILE // MIB} MiB\nKeep long lists in a [data.NAME] file.")
    try:
        text = decode(raw)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise ConfigError(f"{path}:{line}: this is not UTF-8 text\nSave the file as UTF-8.") from None
    return loads(text, path, listen=listen, upstream=upstream)


def loads(
    text: str, path: str | Path = "ecluse.toml", *, listen: str | None = None, upstream: str | None = None
) -> Config:
    """Reads text as if it were the file at `path`. `listen` and `upstream` are the command line's, and win."""
    source = Source(Path(path).absolute(), re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff")))
    document = _parse(source)
    _override(document, listen, upstream)
    try:
        settings = Settings.model_validate(document)
    except ValidationError as error:
        mistakes = wording.from_validation(error)
    else:
        mistakes = cross_check(settings)
    if mistakes:
        raise source.error(wording.with_subject(mistake, document) for mistake in mistakes)
    return Config(settings, source.path, source.text, hashlib.sha256(source.text.encode()).hexdigest()[:12])


def decode(raw: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows tools write; with or without a byte order mark."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if raw[:4].count(0) == 2 and raw[0] != raw[1]:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    return raw.decode("utf-8-sig")


def _parse(source: Source) -> dict[str, Any]:
    try:
        source.text.encode()
        document = tomllib.loads(source.text)
        _check_depth(document, _DEEPEST)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(source, str(error)) from None
    except UnicodeEncodeError as error:
        raise ConfigError(source.report(error.start, "this is not UTF-8 text")) from None
    except RecursionError:
        raise ConfigError(source.report(0, f"this file nests more than {_DEEPEST} levels deep")) from None
    except ValueError:
        number = re.search(r"[0-9_]{640}", source.text)
        raise ConfigError(source.report(number.start() if number else 0, "a number is too long")) from None
    return document


def _check_depth(value: Any, room: int) -> None:
    if room < 0:
        raise RecursionError
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, room - 1)


def _syntax_error(source: Source, message: str) -> ConfigError:
    offset = len(source.text.rstrip())
    position = _POSITION.search(message)
    if position and position[1]:
        offset = sum(len(line) + 1 for line in source.text.split("\n")[: int(position[1]) - 1]) + int(position[2]) - 1
    message = _POSITION.sub("", message)
    if message.startswith(("Unterminated string", "Expected \"'", "Found invalid character '\\n'")):
        offset = _unclosed_quote(source.text, offset)
    hint = wording.syntax_hint(message, source.text[offset : offset + 1])
    return ConfigError(source.report(offset, f"not valid TOML: {message}", hint, caret=True))


def _unclosed_quote(text: str, otherwise: int) -> int:
    """tomllib points at where it gave up, which for an open string is often the end of the file."""
    for token in re.finditer(
        r"""(?s)#[^\n]*|("{3}|'{3})(?:.*?\1|(?P<open>))|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*'|["']""", text
    ):
        if token["open"] is not None or token[0] in ("'", '"'):
            return token.start()
    return otherwise


def _override(document: dict[str, Any], listen: str | None, upstream: str | None) -> None:
    if listen is not None:
        try:
            _table(document, "server")["listen"] = str(Address.parse(listen))
        except ValueError as error:
            raise ConfigError(f"--listen {error}") from None
    if upstream is not None:
        try:
            _table(_table(document, "agents"), "default")["upstream"] = upstream_url(upstream)
        except ValueError as error:
            raise ConfigError(f"--upstream {error}") from None


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    table = parent.setdefault(name, {})
    return table if isinstance(table, dict) else {}  # validation reports what is there instead
