"""Finding a value in prose, whole: never as a part of a longer word, address, path or number."""

import re
import unicodedata
from functools import cache
from typing import Literal

_CONTEXT = 64  # characters read on each side of a match, enough for a number written in groups
_EFFORT = 2_000_000  # characters read around near misses before the answer is no
_COST_OF_A_GLANCE = 20


def fold(text: str) -> str:
    """Lower case and single spaces. Not `casefold`: straße.example and strasse.example are two domains."""
    return " ".join(normalize("NFC", text).lower().replace("ς", "σ").split())


def normalize(form: Literal["NFC", "NFKD"], text: str) -> str:
    """A piece at a time, as sorting a long pile of combining marks takes quadratic time."""
    if text.isascii():
        return text
    return re.sub(r"(?s).{1,256}[^\x00-\x7f]{0,64}", lambda piece: unicodedata.normalize(form, piece[0]), text)


def squeeze(text: str) -> str:
    return "".join(text.split())


@cache
def _tokens() -> re.Pattern[str]:
    """What cannot be cut: a match that starts or ends inside one of these is a part of something longer."""
    # Punctuation, symbols and scripts that are written without spaces end a word. Invisible characters do not.
    letter = (
        r"[^\x00-/:-@\[-^`{-\xac\xae-\xbf\u0e00-\u0e7f\u060c\u061b\u061f\u0964\u2012-\u2029\u2030-\u205f\u20a0-\u2bff"
        r"\u3000-\u9fff\ufe0f\ufeff-\uff0f\uff1a-\uff20\U0001f000-\U0001faff]"
    )
    joint = r"(?:[-.@+/\\~%&#]{1,8}+|:[/\\]++|(?<=\d)[,:'’](?=\d)|(?<=\d)::|['’=!$](?=[\w.+'’=!$-]{1,64}@))"
    return re.compile(
        rf"""
          (?:[a-z][a-z0-9+]{{0,15}}://|www\.)(?:[.,;:!?')\]*]*+[^\s<>"`.,;:!?')\]*\u2018-\u201f\xbb\u3000-\u303f])++
        | [a-z]{{2}}\d\d(?:\ [a-z]{{4}})?(?:\ (?=[a-z]{{0,3}}\d)[a-z0-9]{{4}}\b){{2,7}}
            (?:\ \d[a-z0-9]{{0,2}}\b(?![.,]\d|\ ?(?:[€$£]|eur|usd|gbp|chf)))?    # an IBAN in groups
        | \d{{4}}(?:\ \d{{4}}){{3}}\b                                            # a card number
        | (?:\+\d{{1,3}}(?:\ \d{{1,4}}){{2,5}}|0\d(?:\ \d\d){{4}})\b             # a telephone number
        | -?\d{{1,3}}(?:\ \d{{3}}\b)++(?:[.,]\d++)?                              # thousands
        | (?:[-+~]|\.{{1,2}}(?!\.))?[/\\]{{0,2}}\.?{letter}++(?:{joint}{letter}++)*+\\?
        """,
        re.VERBOSE,
    )


class Passage:
    """A text in which to look for values, whatever their case and the spaces inside them."""

    def __init__(self, text: str) -> None:
        self._text = fold(text)
        self._squeezed = self._text.replace(" ", "")

    def mentions(self, value: str) -> bool:
        """Whether the value is there at all, even as a part of something else."""
        return squeeze(value) in self._squeezed

    def holds(self, value: str) -> bool:
        """`value` is folded and not empty."""
        wanted = squeeze(value)
        found = place = effort = 0
        while effort < _EFFORT and (following := self._squeezed.find(wanted, found + bool(effort))) >= 0:
            place, found = self._advance(place, following - found), following
            start = place + (self._text[place] == " ")
            end = self._advance(start, len(wanted))
            effort += _COST_OF_A_GLANCE + len(wanted)
            if self._splits_a_word(start) or self._splits_a_word(end):
                continue
            left, right = self._surroundings(start, end)
            effort += right - left
            if self._is_whole(left, start, end, right) and _keeps_addresses(value, self._text[start:end]):
                return True
        return False

    def _advance(self, place: int, count: int) -> int:
        """The place in the text after `count` more characters that are not spaces."""
        while count:
            place, count = place + count, self._text.count(" ", place, place + count)
        return place

    def _splits_a_word(self, place: int) -> bool:
        pair = self._text[max(place - 1, 0) : place + 1]
        return len(pair) == 2 and pair.isascii() and pair.isalnum()

    def _surroundings(self, start: int, end: int) -> tuple[int, int]:
        left = self._text.rfind(" ", 0, max(start - _CONTEXT, 0)) + 1
        return left, end + 2 * _CONTEXT

    def _is_whole(self, left: int, start: int, end: int, right: int) -> bool:
        for token in _tokens().finditer(self._text, left, right):
            if token.start() >= end:
                break
            if token.start() < start < token.end() or token.start() < end < token.end():
                return False
        return True


def _keeps_addresses(value: str, written: str) -> bool:
    """Ignoring spaces must not make "anna@corp.example.it" out of "anna@corp.example. It is urgent"."""
    words = set(re.sub(r" ?@ ?", "@", written).split())
    addresses = [word for word in value.split() if re.search(r"\w@\w|\w\w\.\w|\w/\w", word)]
    return all(address in words or address in written for address in addresses)
