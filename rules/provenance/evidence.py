"""Where a value came from: the user's own words, or a tool's result.

The caller chooses what counts as evidence: it leaves out quoted model text and the results of programs.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from rules.calls import Tool
from rules.escapes import decodings
from rules.names import matches
from rules.provenance import envelopes, records
from rules.provenance.words import Passage, fold, normalize, squeeze

_LONGEST_NUMBER = 40  # digits
_LONGEST_TEMPLATE = 100  # words
_SHORT_VALUE = 3  # characters: so few turn up inside other words by chance
_IDENTIFIER_DIGITS = 8  # with so many, a value is an account or a telephone number, whatever its punctuation
_WITH_EXPONENT = re.compile(r"-?[0-9]+(?:\.[0-9]+)?[eE][-+]?0*[0-9]{1,2}")


class Result(NamedTuple):
    tool: Tool
    arguments: str  # of the call that it answers, as written
    text: str


class Evidence:
    """What a conversation shows. Nothing is read until a rule asks, and nothing is read twice."""

    def __init__(self, user_texts: Sequence[str] = (), results: Sequence[Result] = ()) -> None:
        self.user_texts = user_texts
        self.results = results

    def from_user(self, value: object) -> bool:
        """Whether the value stands whole in the user's or the system's own words."""
        spellings = _spellings(value)
        return any(passage.holds(spelling) for passage in self._passages for spelling in spellings)

    def from_tool(self, value: object, glob: str, field: str | None = None) -> bool:
        """Whether such a tool gave the value (as that field, if one is named) without having been handed it."""
        spellings = _spellings(value)
        return bool(spellings) and any(
            witness.shows(spellings, field) and not witness.was_handed(spellings)
            for witness in self._witnesses_of(glob)
        )

    def records_of(self, value: object, glob: str, field: str) -> Iterator[records.Node]:
        """The records that make `from_tool` true of the value, so that a rule can read their other fields."""
        spellings = _spellings(value)
        for witness in self._witnesses_of(glob):
            if witness.shows(spellings, field) and not witness.was_handed(spellings):
                yield from map(records.exported, witness.records_with(spellings, field))

    def unsaid(self, text: str) -> list[str]:
        """The stretches that are left of the text once the user's own phrases are taken out.

        One word is no phrase, unless it is the whole text: any prompt has enough of them to spell something else.
        """
        words = text.split()
        if self.from_user(text):
            return []
        if len(words) > _LONGEST_TEMPLATE:
            return [" ".join(words)]
        stretches: list[list[str]] = [[]]
        while words:
            said = self._phrase_length(words)
            if said:
                stretches.append([])
            else:
                stretches[-1].append(words[0])
            del words[: said or 1]
        return [" ".join(stretch) for stretch in stretches if stretch]

    def _phrase_length(self, words: list[str]) -> int:
        """How many of the first words the user wrote in a row: none, or two and more."""
        length = 1
        while length < len(words) and self.from_user(" ".join(words[: length + 1])):
            length += 1
        return length if length > 1 else 0

    def _witnesses_of(self, glob: str) -> Iterator["_Witness"]:
        return (witness for witness in self._witnesses if matches((glob,), witness.result.tool, lets_through=True))

    @cached_property
    def _passages(self) -> list[Passage]:
        return [Passage(text) for text in self.user_texts]

    @cached_property
    def _witnesses(self) -> list["_Witness"]:
        return [_Witness(result) for result in reversed(self.results)]  # the latest is the likeliest


class _Witness:
    """One result, read as far as the questions put to it require."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self._fields: dict[str, set[str]] = {}
        self._records: dict[str, dict[str, list[dict[str, records.Node]]]] = {}  # by field, then by its value

    def shows(self, spellings: Sequence[str], field: str | None) -> bool:
        has_escapes = "\\" in self.result.text or "''" in self.result.text
        if not has_escapes and not any(map(self._as_written.mentions, spellings)):
            return False  # spares parsing most results
        if field is None:
            return any(map(self._as_written.holds, spellings)) or any(map(self._as_decoded.holds, spellings))
        if field not in self._fields:
            self._fields[field] = {squeeze(fold(value)) for value in records.values_of(self._record, field)}
        return any(squeeze(spelling) in self._fields[field] for spelling in spellings)

    def records_with(self, spellings: Sequence[str], field: str) -> list[dict[str, records.Node]]:
        if field not in self._records:
            self._records[field] = defaultdict(list)
            for record in records.mappings(self._record):
                for value in {squeeze(fold(value)) for value in records.own_values(record, field)}:
                    self._records[field][value].append(record)
        return [record for spelling in spellings for record in self._records[field].get(squeeze(spelling), ())]

    def was_handed(self, spellings: Sequence[str]) -> bool:
        """Tools echo what they are given, so this errs towards yes: a part of an argument is enough."""
        return any(_occurs(_loosen(spelling), argument) for spelling in spellings for argument in self._arguments)

    @cached_property
    def _record(self) -> records.Node:
        return envelopes.opened(records.parse(self.result.text))

    @cached_property
    def _as_written(self) -> Passage:
        return Passage(self.result.text)

    @cached_property
    def _as_decoded(self) -> Passage:
        return Passage(" \0 ".join(dict.fromkeys(records.scalars(self._record, keys=True))))

    @cached_property
    def _arguments(self) -> set[str]:
        """Each way in which the tool may have read its arguments. Values are joined, as an echo may join them."""
        values = records.scalars(records.parse(self.result.arguments))
        readings = (self.result.arguments, " ".join(map(_without_exponent, values)))
        return {_loosen(decoded) for reading in readings for decoded in decodings(reading)}


def _spellings(value: object) -> list[str]:
    """The ways to write a value, folded. None for what cannot be vouched for."""
    if isinstance(value, str):
        folded = fold(value)
        return [folded] if folded and "\0" not in folded else []
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return []
    number = Decimal(repr(value) if isinstance(value, float) else value)
    if not number.is_finite() or abs(number.adjusted()) > _LONGEST_NUMBER:
        return []
    places = len(f"{number:f}".partition(".")[2].rstrip("0"))
    plain = [f"{number:.{shown}f}" for shown in range(places, max(places, 2) + 1)]
    grouped = [f"{number:,.{shown}f}" for shown in range(places, max(places, 2) + 1)]
    # In "1,250" the comma is not a decimal mark.
    with_comma = [spelling.replace(".", ",") for spelling in plain] if places != 3 else []
    return list(dict.fromkeys(plain + grouped + with_comma))


def _without_exponent(scalar: str) -> str:
    return f"{Decimal(scalar):f}" if _WITH_EXPONENT.fullmatch(scalar) else scalar


def _loosen(text: str) -> str:
    """Drops what a tool may drop when it tidies its input: case, accents, widths and invisible characters."""
    if not text.isascii():
        text = normalize("NFKD", text)
        unseen = {ord(char): None for char in set(text) if unicodedata.category(char) in ("Mn", "Cf")}
        text = text.translate(unseen)
    return re.sub(r"[\x00-\x08\x0e-\x1b\x7f]", "", text).casefold()


def _occurs(value: str, argument: str) -> bool:
    value = squeeze(value)
    if len(value) <= _SHORT_VALUE and value.isalnum():
        kind, padding = (r"\d", "0*") if value.isdigit() else (r"[^\W\d_]", "")
        return re.search(rf"(?<!{kind}){padding}{r'[ ]*'.join(value)}(?!{kind})", argument) is not None
    if sum(map(str.isdigit, value)) >= _IDENTIFIER_DIGITS:
        return re.sub(r"[\W_]+", "", value) in re.sub(r"[\W_]+", "", argument)
    return value in squeeze(argument)
