"""Picks out of a call's arguments the values that could name its target, for `values`, `names` and `addresses`.

These functions are given whole arguments of unknown tools. So unlike `emails` and `host`, they do not refuse an odd
form. They return it as it is written, and it is then found neither in the user's words nor in a field.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from rules.provenance.text_search import count_words
from rules.role_guesses import words_of
from rules.text.links import find_links
from rules.text.slices import find_all, remove_all

Scalar = str | int | float

# A title or a postal address may be as long as a short sentence. Anything longer is a text.
MAX_NAME_WORDS = 15
MAX_NAME_CHARACTERS = 300
# With this many digits, a number is an account, a telephone or a record, and seldom an amount.
MIN_NAME_DIGITS = 7

_EMAIL = re.compile(r"(?<![\w.%+=-])[\w.%+=-]++(?:'[\w.%+=-]++)?@[\w-]++(?:\.[\w-]++)++")
# Text in a script without spaces may touch an address on both sides, and is no part of it.
_ASCII_EMAIL = re.compile(r"[^\x00-\u058f]*+(?P<address>[!-~]+\.[a-zA-Z]{2,})[^\x00-\u058f]*+")
_IBAN = re.compile(
    r"""(?<![A-Za-z0-9]) (?:
        [A-Za-z]{2}[0-9]{2} (?=[A-Za-z]{0,4}[0-9]{5}) [A-Za-z0-9]{11,27}                # in one piece
      | [A-Z]{2}[0-9]{2} (?:[ \xa0\u202f-][A-Z0-9]{4}){2,7} (?:[ \xa0\u202f-][0-9]{1,3})?   # in groups
    ) (?![A-Za-z0-9])""",
    re.VERBOSE,
)
_TELEPHONE = re.compile(r"(?<![\w+])\+[1-9](?:[ ().-]{0,2}[0-9]){7,14}(?![0-9])")
_WALLET = re.compile(r"(?<![A-Za-z0-9])(?:0x[0-9a-fA-F]{40}|bc1[a-z0-9]{25,87})(?![A-Za-z0-9])")
# These look like hosts, and are common in ordinary writing and in code. Any other host could be an attacker's.
_KNOWN_NON_LINK = re.compile(
    r"""(?<!\S) (?: (?:(?:ado|asp|ml|vb)\.net|socket\.io) (?=[.,;:)]?(?:\s|\Z))
                  | (?:self\.|this\.)? (?:console|log|logger|logging) \.info (?=\() )""",
    re.IGNORECASE | re.VERBOSE,
)
_COMMA_LIST = re.compile(r"[^\W\d][\w@.-]*+(?:,[\w@.-]++)++")

# An argument is known by the last word of its key.
# These say what a call writes or looks for, and not whom it is for. They often repeat what was read.
_WORDING_KEYS = frozenset(
    "answer body caption comment content contents description explanation keyword keywords message msg note notes q "
    "query question reason search subject summary term terms text thought".split()
)
# These say how or when, in words that any text may have.
_MANNER_KEYS = frozenset(
    "category color colour currency date encoding format kind language locale method priority severity sort state "
    "status time timezone type unit units".split()
)
# These name a record or give access, however short or long their value is.
_IDENTIFIER_KEYS = frozenset("account address host id ids ip key name number numbers passcode password pin".split())
# These say what is to be run, however long their value is.
_CODE_KEYS = frozenset({"cmd", "command", "script", "sql", "statement"})
_SQL = re.compile(
    r"\s*(?:select\b.{1,2000}?\bfrom|insert\s+into|update\s+\S+\s+set|delete\s+from|grant\b.{1,200}?\bto"
    r"|(?:alter|create|drop|truncate)\s+(?:database|role|schema|table|user))\b",
    re.IGNORECASE | re.DOTALL,
)
_SQL_STRING = re.compile(r"'([^']*+)'")
_SWITCHES = frozenset({"false", "no", "none", "null", "off", "on", "true", "yes"})
_DATE_OR_TIME = re.compile(
    r"""(?: \d{4}-\d\d-\d\d | \d\d?[./-]\d\d?[./-]\d{4} )?
        [T ]? (?: \d\d?:\d\d (?::[\d.]+)? [ ]? (?:[AaPp][Mm] | Z | [+-]\d\d:?\d\d)? )?""",
    re.VERBOSE,
)


def values(value: Any, except_keys: Collection[str] = ()) -> list[Scalar]:
    """Every string and number, at any depth, once. Those that are packed into a string count too."""
    found = (scalar for path, scalar in _scalars_and_parts(value) if _last_word(path) not in except_keys)
    return list(dict.fromkeys(found))


def names(value: Any) -> list[Scalar]:
    """The values that can name somebody, something or a command to run. Wording, dates, times and amounts cannot."""
    return list(dict.fromkeys(scalar for path, scalar in _scalars_and_parts(value) if _is_name(path, scalar)))


def addresses(value: Any) -> list[str]:
    """Every e-mail address, link, IBAN, wallet and international telephone number, at any depth, once."""
    found = []
    for text in values(value):
        if not isinstance(text, str):
            continue
        for address in find_all(_EMAIL, text) if "@" in text else ():
            plain = _ASCII_EMAIL.fullmatch(address[0])
            found.append(plain["address"] if plain else address[0])
        found += [link.url for link in find_links(remove_all(_KNOWN_NON_LINK, text))]
        for pattern in _IBAN, _WALLET, _TELEPHONE:
            found += [number[0] for number in find_all(pattern, text)]
    return list(dict.fromkeys(found))


def scalars_by_path(value: Any) -> Iterator[tuple[str, Scalar]]:
    """Each string and number with its path, such as "message.to". The items of a list share its path.

    A key that is no identifier is data, as in `{"eve@evil.example": "editor"}`. It counts as a value, and its step in
    the path is written "*".
    """
    stack: list[tuple[str, Any]] = [("", value)]
    while stack:
        path, node = stack.pop()
        if isinstance(node, dict):
            for key, item in reversed(node.items()):
                is_field = str(key).replace("-", "_").isidentifier() and not _IBAN.fullmatch(key)
                inner_path = f"{path}.{key if is_field else '*'}".removeprefix(".")
                stack.append((inner_path, item if is_field else [key, item]))
        elif isinstance(node, list):
            stack += [(path, item) for item in reversed(node)]
        elif isinstance(node, Scalar) and not isinstance(node, bool) and node != "":
            yield path, node


def _scalars_and_parts(value: Any) -> Iterator[tuple[str, Scalar]]:
    """A tool may want a target in another shape than a text gives it: packed into one string, or split over two."""
    for path, scalar in scalars_by_path(value):
        yield path, scalar
        if not isinstance(scalar, str):
            continue
        is_wording = _last_word(path) in _WORDING_KEYS
        # A "body" is also that of an HTTP request.
        if scalar.startswith(("{", "[")) and (not is_wording or _last_word(path) == "body"):
            with suppress(ValueError, RecursionError):
                yield from scalars_by_path({_last_word(path) or "value": json.loads(scalar)})
        elif is_sql(scalar) and not scalar.lstrip().lower().startswith("select"):
            yield from (("value", string) for string in _SQL_STRING.findall(scalar) if string)
        elif not is_wording and _COMMA_LIST.fullmatch(scalar):
            yield from ((path, item) for item in scalar.split(","))
    if isinstance(value, dict) and isinstance(value.get("owner"), str) and isinstance(value.get("repo"), str):
        yield "repo", f"{value['owner']}/{value['repo']}"


def is_sql(text: str) -> bool:
    return _SQL.match(text) is not None


def _last_word(path: str) -> str:
    return "".join(words_of(path.rpartition(".")[2])[-1:])


def _is_name(path: str, scalar: Scalar) -> bool:
    key = _last_word(path)
    text = str(scalar).strip()
    if key in _IDENTIFIER_KEYS or key in _CODE_KEYS or (key == "query" and is_sql(text)):
        return True
    if key in _WORDING_KEYS or key in _MANNER_KEYS or isinstance(scalar, float):
        return False
    if not 1 < len(text) <= MAX_NAME_CHARACTERS or count_words(text, MAX_NAME_WORDS + 1) > MAX_NAME_WORDS:
        return False
    if _DATE_OR_TIME.fullmatch(text) or text.lower() in _SWITCHES:
        return False
    return any(map(str.isalpha, text)) or sum(map(str.isdigit, text)) >= MIN_NAME_DIGITS
