"""The value of a literal, as JavaScript would put it in JSON. What is in any doubt is computed."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_DEPTH = 100

# These change a value's type or grouping, never the value.
WRAPPERS = frozenset(
    {"parenthesized_expression", "non_null_expression", "as_expression", "satisfies_expression", "type_assertion"}
)
CONSTANTS = {"true": True, "false": False, "null": None}
# These decide what the rest of their object turns into.
MAGIC_KEYS = frozenset({"__proto__", "toJSON"})

ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]+)\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(\r\n|0[0-9]|.))", re.DOTALL)
SHORT_ESCAPES = dict(zip("bfnrtv0", "\b\f\n\r\t\v\0", strict=True))
LINE_ENDS = frozenset({"\n", "\r", "\r\n", "\u2028", "\u2029"})
DECIMAL = re.compile(r"((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?")
OTHER_BASE = re.compile(r"0x[0-9a-f]{1,200}|0o[0-7]{1,200}|0b[01]{1,200}")


class Computed(Exception):
    """Only running the program would tell this value."""


def source_of(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace")


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def unwrap(node: Node) -> Node:
    while node.type in WRAPPERS and (inner := parts(node)):
        node = inner[-1] if node.type == "type_assertion" else inner[0]
    return node


def unescape(text: str) -> str:
    if "\\" not in text:
        return text
    try:
        # JavaScript's strings are UTF-16: two escaped halves make one character.
        return ESCAPE.sub(_unescape_one, text).encode("utf-16-le", "surrogatepass").decode("utf-16-le")
    except (ValueError, OverflowError):
        raise Computed from None


def _unescape_one(match: re.Match[str]) -> str:
    if digits := match[1] or match[2] or match[3]:
        return chr(int(digits, 16))
    letter = match[4]
    if letter in LINE_ENDS:
        return ""
    if letter[-1] in "ux123456789" or letter == "00":  # malformed, or octal, which depends on strict mode
        raise Computed
    return SHORT_ESCAPES.get(letter, letter)


def string(node: Node, source: bytes) -> str:
    if node.type not in ("string", "template_string") or any(c.type == "template_substitution" for c in node.children):
        raise Computed
    return unescape(source_of(node, source)[1:-1].replace("\r\n", "\n").replace("\r", "\n"))


def number(text: str) -> int | float:
    text = text.replace("_", "").lower()
    if not DECIMAL.fullmatch(text) and not OTHER_BASE.fullmatch(text):  # a BigInt, or an octal such as 010
        raise Computed
    double = float(int(text, 0)) if OTHER_BASE.fullmatch(text) else float(text)
    if math.isinf(double):
        raise Computed
    # JSON.stringify writes a whole number below 1e21 as its shortest digits, padded with zeros.
    return int(Decimal(repr(double))) if double.is_integer() and double < 1e21 else double


def value(node: Node, source: bytes, depth: int = 0) -> Any:
    node = unwrap(node)
    if depth > MAX_DEPTH:
        raise Computed
    match node.type:
        case "true" | "false" | "null":
            return CONSTANTS[node.type]
        case "number":
            return number(source_of(node, source))
        case "unary_expression" if node.children[0].type in ("-", "+"):
            operand = value(node.children[-1], source, depth + 1)
            if type(operand) not in (int, float):
                raise Computed
            return -operand if node.children[0].type == "-" else operand
        case "array":
            items = [child for child in node.children if child.type != "comment"][1:-1]
            # In an array with a hole, a comma stands where an item is expected, and is no literal.
            return [value(item, source, depth + 1) for item in items[::2]]
        case "object":
            return {key: value(item, source, depth + 1) for key, item in fields(node, source).items()}
    return string(node, source)


def fields(node: Node, source: bytes) -> dict[str, Node]:
    """An object's values by key. Of a repeated key, the last counts."""
    if node.type != "object":
        raise Computed
    found = dict(_field(member, source) for member in parts(node))
    if not MAGIC_KEYS.isdisjoint(found):
        raise Computed
    return found


def _field(member: Node, source: bytes) -> tuple[str, Node]:
    if member.type == "shorthand_property_identifier":
        return unescape(source_of(member, source)), member
    key, item = member.child_by_field_name("key"), member.child_by_field_name("value")
    if key is None or item is None:  # a spread, or a method or getter, which can rewrite its object
        raise Computed
    if key.type == "property_identifier":
        return unescape(source_of(key, source)), item
    if key.type == "number" and isinstance(whole := number(source_of(key, source)), int):
        return str(whole), item
    return string(key, source), item


def arguments(node: Node, source: bytes) -> tuple[dict[str, Any] | None, frozenset[str]]:
    """The literal fields of a call's one argument, and the names of its computed fields."""
    given = parts(node)
    if len(given) != 1:
        return None if given else {}, frozenset()
    try:
        written = fields(unwrap(given[0]), source)
    except Computed:
        return None, frozenset()
    literal, computed = {}, set()
    for key, item in written.items():
        try:
            literal[key] = value(item, source)
        except Computed:
            computed.add(key)
    return literal, frozenset(computed)
