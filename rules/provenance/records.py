"""A tool's result as a tree, from JSON, a Python literal or YAML.

Scalars stay the text that was written, so 0612345678 keeps its zero and NO is not false. Nothing is evaluated, an alias
is never expanded, and a string inside the result is never parsed: whoever wrote it could forge fields.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from rules.escapes import unescape

Node: TypeAlias = "str | bool | list[Node] | dict[str, Node] | None"

_DEPTH = 100
_MOST_COPIED = 4_000_000  # characters of one record
_COST_OF_A_VALUE = 40
_UNNAMED = "\0"  # holds the values that have no key of their own
_UNHELD = re.compile("[\0\ud800-\udfff]")


def parse(text: str) -> Node:
    """None when the text is in none of the three notations."""
    text = text.removeprefix("\ufeff")
    try:
        if text.lstrip().startswith('"') and text.rstrip().endswith('"'):
            text = _unquoted(text)
        return _bracketed(text.strip()) if text.lstrip().startswith(("{", "[", "(")) else _yaml(text)
    except (ValueError, RecursionError):
        return None


def scalars(root: Node, *, keys: bool = False) -> Iterator[str]:
    for node in _walk(root):
        if isinstance(node, str):
            yield node
        elif keys and isinstance(node, dict):
            yield from node


def values_of(root: Node, field: str) -> set[str]:
    """The scalars that are this field, at any depth, or the items of a list that is. "a.b" is also `b` within `a`."""
    return _values_in(mappings(root), field)


def mappings(root: Node) -> list[dict[str, Node]]:
    """Each record, at any depth."""
    return [node for node in _walk(root) if isinstance(node, dict)]


def own_values(record: dict[str, Node], field: str) -> set[str]:
    """Like `values_of`, but the field is this record's own."""
    return _values_in([record], field)


def exported(record: Node) -> Node:
    """A copy for expressions. Text that CEL would cut short or refuse is left out, as is a key that came twice."""
    room = _MOST_COPIED

    def copy(node: Node, depth: int) -> Node:
        nonlocal room
        room -= _COST_OF_A_VALUE + (sum(map(len, node)) if isinstance(node, dict) else 0)
        room -= len(node) if isinstance(node, str) else 0
        if room < 0 or depth > _DEPTH:  # aliases can make a short text stand for a vast tree
            raise ValueError("the record is too large")
        if isinstance(node, dict):
            return {key: copy(value, depth + 1) for key, value in node.items() if not _UNHELD.search(key)}
        if isinstance(node, list):
            return [copy(item, depth + 1) for item in node]
        return None if isinstance(node, str) and _UNHELD.search(node) else node

    return copy(record, 0)


def _values_in(records: list[dict[str, Node]], field: str) -> set[str]:
    values = _follow(records, [field])
    return values | _follow(records, field.split(".")) if "." in field else values


def _follow(nodes: Iterable[Node], path: list[str]) -> set[str]:
    for key in path:
        nodes = _walk([node.get(key) for node in nodes if isinstance(node, dict)], into_mappings=False)
    return {node for node in nodes if isinstance(node, str)}


def _walk(root: Node, *, into_mappings: bool = True) -> Iterator[Node]:
    """Every node in the order written; a container once, however many aliases lead to it."""
    waiting, seen = [root], set()
    while waiting:
        node = waiting.pop()
        if isinstance(node, list | dict):
            if id(node) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, list):
                waiting.extend(reversed(node))
            elif into_mappings:
                waiting.extend(reversed(node.values()))
        yield node


def _mapping(pairs: list[tuple[Any, Node]]) -> dict[str, Node]:
    """A key that comes twice may have been smuggled in through a template, so neither value is that field."""
    grouped: dict[str, list[Node]] = {}
    for key, value in pairs:
        grouped.setdefault(key if isinstance(key, str) else _UNNAMED, []).append(value)
    mapping = {key: values[0] for key, values in grouped.items() if len(values) == 1}
    if len(mapping) < len(grouped):
        mapping[_UNNAMED] = [values for key, values in grouped.items() if len(values) > 1 or key == _UNNAMED]
    return mapping


_JSON = json.JSONDecoder(object_pairs_hook=_mapping, parse_int=str, parse_float=str, parse_constant=str, strict=False)
_SPACE = re.compile(r"\s*")


def _unquoted(text: str) -> str:
    """Some clients encode a result as JSON even when it is a string already."""
    try:
        return str(json.loads(text))
    except ValueError:
        return text


def _bracketed(text: str) -> Node:
    for read in json_documents, _python:
        try:
            return read(text)
        except ValueError:
            continue
    # YAML reads a backslash or an object's repr otherwise than their writer did, and would find fields inside strings.
    return None if re.search(r"[\\(<]", text) else _yaml(text)


def json_documents(text: str) -> Node:
    """One document, or JSON Lines. Raises ValueError for anything else."""
    documents, place = [], 0
    while place < len(text):
        document, end = _JSON.raw_decode(text, place)
        documents.append(document)
        place = _SPACE.match(text, end).end()  # type: ignore[union-attr]
    return documents


_PYTHON_TOKEN = re.compile(
    r"""\s*+(?:
      [bu]?(?P<string>'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")
    | (?P<open>[\[{]|[\w.]*+\() | (?P<close>[\]})]) | (?P<comma>,) | (?P<colon>:) | (?P<keyword>\w++)=
    | (?P<number>[-+]?\.?\d[\w.+-]*+) | (?P<other>None|True|False|-?inf|nan|datetime\.[\w.]++|<[\w.]++[^<>]*+>)
    | (?P<stray>\S))""",
    re.VERBOSE,
)


def _python(text: str) -> Node:
    """Not `ast.literal_eval`, which needs a hundred times the text's size and gives up at a `datetime(...)`."""
    tokens = _PYTHON_TOKEN.finditer(text + "]")
    root = _python_container(tokens, 0)
    if next(tokens, None):
        raise ValueError("a bracket closes nothing")
    return root


def _python_container(tokens: Iterator[re.Match[str]], depth: int) -> Node:
    """Reads up to the closing bracket. A call's keywords are fields, as in `Contact(email='...')`."""
    pairs: list[tuple[Node, Node]] = []
    key: Node = None
    item: list[Node] = []
    for token in tokens:
        kind = str(token.lastgroup)
        if kind in ("comma", "close"):
            pairs += [(key, value) for value in item]
            key, item = None, []
            if kind == "close":
                return _mapping(pairs) if any(name for name, _ in pairs) else [value for _, value in pairs]
        elif kind == "colon" and item and key is None:
            key = item.pop()
        elif item or kind in ("colon", "stray") or depth > _DEPTH:
            break
        elif kind == "keyword":
            key = token[kind]
        elif kind == "open":
            item.append(_python_container(tokens, depth + 1))
        else:
            item.append({"string": unescape(token[kind][1:-1]), "number": token[kind]}.get(kind))
    raise ValueError("not a Python literal")


def _yaml(text: str) -> Node:
    import yaml

    anchors: dict[str, Node] = {}
    opened: list[tuple[str | None, list[Node]]] = [(None, [])]
    try:
        for event in yaml.parse(text, Loader=getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            node: Node
            if isinstance(event, yaml.ScalarEvent):
                is_null = not event.style and event.value in ("null", "~")
                anchor, node = event.anchor, None if is_null else event.value
            elif isinstance(event, yaml.AliasEvent):
                anchor, node = None, anchors.get(str(event.anchor))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, items = opened.pop()
                is_list = isinstance(event, yaml.SequenceEndEvent)
                node = items if is_list else _mapping(list(zip(items[::2], items[1::2], strict=True)))
            else:
                if isinstance(event, yaml.CollectionStartEvent):
                    opened.append((event.anchor, []))
                if len(opened) > _DEPTH:
                    return None
                continue
            if anchor:
                anchors[anchor] = node
            opened[-1][1].append(node)
    except yaml.YAMLError:
        return None
    return opened[0][1]
