"""Text that tree-sitter accepts, but that a JavaScript engine could split into other tokens."""

import re
from collections.abc import Iterable

from rules.trees import Place

LINE_END = re.compile(rb"[\r\n]|\xe2\x80[\xa8\xa9]")
SLASH_OR_LINE_END = re.compile(rb"[/\r\n]")
TEXTS = frozenset({"string", "template_string", "regex"})
# After one of these, a slash can only open a regular expression.
BEFORE_OPERAND = frozenset(
    {"", "(", "[", "{", "${", ",", ";", ":", "=", "=>", "?", "??", "&&", "||", "+", "===", "!==", "return", "else"}
)
# After one of these on the same line, it can only divide.
AFTER_OPERAND = frozenset({")", "]", "number", "identifier", "property_identifier"})


def doubt(places: Iterable[Place], source: bytes) -> str | None:
    """Why the tree may not show what would run, or None."""
    before, before_end = "", 0
    for place in places:
        node, kind = place.node, place.kind
        if node.child_count:
            continue
        start, end = node.start_byte, node.end_byte
        if kind == "comment":
            if place.role[0] in TEXTS or (source.startswith(b"//", start) and LINE_END.search(source, start, end - 1)):
                return "has a comment whose end is unclear"
            continue
        if kind in ("html_comment", "hash_bang_line") or _opens_html_comment(place, source, before_end):
            return "has an HTML comment or a #! line"
        if kind in ("/", "/=") and _is_unclear_slash(place, source, before, before_end):
            return "has a / that could either divide or open a regular expression"
        if kind != "!":  # it can stand before or after an operand, so what precedes it decides
            before, before_end = kind, end
    return None


def _opens_html_comment(place: Place, source: bytes, before_end: int) -> bool:
    start = place.node.start_byte
    if place.kind == "--" and source.startswith(b"-->", start):
        return not before_end or LINE_END.search(source, before_end, start) is not None
    return place.kind == "<" and source.startswith(b"<!--", start)


def _is_unclear_slash(place: Place, source: bytes, before: str, before_end: int) -> bool:
    if place.role[0] == "regex":
        return before != "regex_pattern" and before not in BEFORE_OPERAND
    start = place.node.start_byte
    if before in AFTER_OPERAND and not LINE_END.search(source, before_end, start):
        return False
    # A regular expression would have to close on this line.
    following = SLASH_OR_LINE_END.search(source, start + 1)
    return following is not None and following[0] == b"/"
