"""The syntax tree of a compiled CEL expression.

The library gives it only as a serialised `cel.expr.CheckedExpr`. The few fields that matter are read here, which
spares every install the protobuf package.
"""

from collections import defaultdict
from typing import Any, Literal, NamedTuple

Fields = dict[int, list[Any]]


class Node(NamedTuple):
    """`text` is a string's value, a literal's type, or the name of a variable, field, function or loop variable."""

    kind: Literal["string", "literal", "name", "field", "has", "call", "list", "map", "loop"]
    text: str
    children: tuple["Node", ...] = ()  # a method's target comes first, and so does a loop's range
    offset: int = 0


_LITERAL_TYPES = {1: "null", 2: "boolean", 3: "number", 4: "number", 5: "number"}


def tree(serialised: bytes) -> Node:
    checked = _fields(_fields(serialised)[2][0])
    positions = map(_fields, _fields(checked[5][0])[4])
    return _node(checked[4][0], {entry[1][0]: sum(entry[2]) for entry in positions})


def _node(message: bytes, offsets: dict[int, int]) -> Node:
    fields = _fields(message)
    offset = offsets.get(sum(fields.pop(2, ())), 0)
    [(number, [payload])] = fields.items()
    body = _fields(payload)

    def nodes(*groups: list[bytes]) -> tuple[Node, ...]:
        return tuple(_node(child, offsets) for group in groups for child in group)

    def text(number: int) -> str:
        return b"".join(body[number]).decode(errors="replace")

    match number:
        case 3 if 6 in body:
            return Node("string", text(6), (), offset)
        case 3:
            return Node("literal", _LITERAL_TYPES.get(next(iter(body)), "bytes"), (), offset)
        case 4:
            return Node("name", text(1), (), offset)
        case 5:
            return Node("has" if any(body[3]) else "field", text(2), nodes(body[1]), offset)
        case 6:
            return Node("call", text(2), nodes(body[1], body[3]), offset)
        case 7:
            return Node("list", "", nodes(body[1]), offset)
        case 8:
            entries = map(_fields, body[2])
            return Node("map", "", nodes(*(entry[3] + entry[4] for entry in entries)), offset)
        case 9:
            return Node("loop", text(1), nodes(body[2], body[4], body[5], body[6], body[7]), offset)
    raise ValueError(f"unknown kind of expression: {number}")


def _fields(message: bytes) -> Fields:
    fields: Fields = defaultdict(list)
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, at = _varint(message, at)
            fields[number].append(value)
        else:
            size, at = _varint(message, at) if wire_type == 2 else (8 if wire_type == 1 else 4, at)
            fields[number].append(message[at : at + size])
            at += size
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] & 0x80:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | message[at] << shift, at + 1
