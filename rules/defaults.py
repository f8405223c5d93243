"""What a JSON Schema says of arguments that are left out: their defaults, and whether null may stand for them."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

Node = dict[str, Any]

_ALWAYS = ("allOf",)
_EVER = ("allOf", "anyOf", "oneOf")


def with_defaults(root: Node, args: dict[str, Any]) -> dict[str, Any]:
    """A copy of the arguments as the tool will see them."""
    filled: dict[str, Any] = _filled(root, [root], args)
    return filled


def always_fits(root: Node, args: Any, path: Sequence[str | int]) -> bool:
    """Whether the value at `path` is, or lies in, a null for an optional argument or the schema's own default."""
    nodes, value = [root], args
    for step in path:
        parents = _expand(root, nodes, _EVER)
        try:
            nodes, value = _children(parents, step), value[step]
        except (LookupError, TypeError):
            return False
        if value is None and any(_is_optional(parent, step) for parent in parents):
            return True
        if _is_default(root, nodes, value):
            return True
    return False


def without_fitting(root: Node, nodes: list[Any], value: Any) -> Any:
    """A copy of a value that `nodes` describe, less the optional arguments that are null or at their default."""
    parents = _expand(root, nodes, _EVER) if isinstance(value, dict | list) else []
    if not parents:
        return value
    if isinstance(value, list):
        items = _children(parents, 0)
        return [without_fitting(root, items, item) for item in value]
    kept = {}
    for name, item in value.items():
        children = _children(parents, name)
        optional = any(_is_optional(parent, name) for parent in parents)
        if not (optional and (item is None or _is_default(root, children, item))):
            kept[name] = without_fitting(root, children, item)
    return kept


def is_recursive(root: Node) -> bool:
    """Whether some part of the schema leads back to itself."""
    open_nodes: set[int] = set()
    closed: set[int] = set()

    def visit(node: Any) -> bool:
        if not isinstance(node, dict | list) or id(node) in closed:
            return False
        if id(node) in open_nodes:
            return True
        open_nodes.add(id(node))
        found = any(map(visit, node if isinstance(node, list) else [*node.values(), _target(root, node.get("$ref"))]))
        closed.add(id(node))
        return found

    return visit(root)


def _filled(root: Node, nodes: list[Any], value: Any) -> Any:
    if not nodes or not isinstance(value, dict | list):
        return value
    parents = _certain(root, nodes)
    if isinstance(value, list):
        items = [parent["items"] for parent in parents if isinstance(parent.get("items"), dict)]
        return [_filled(root, items, item) for item in value]
    filled = dict(value)
    for name in {name: None for parent in parents for name in _properties(parent)}:
        children = _children(parents, name)
        if value.get(name) is not None:
            filled[name] = _filled(root, children, value[name])
        elif name not in value or not _admits_null(root, children):  # such a null can only mean "left out"
            for child in _expand(root, children, _ALWAYS):
                if "default" in child:
                    filled[name] = child["default"]
                    break
    return filled


def _certain(root: Node, nodes: list[Any]) -> list[Node]:
    """The schemas that surely describe a value that is not null: of a union, only "this or null" tells."""
    certain = _expand(root, nodes, _ALWAYS)
    for node in certain[:]:
        choices = [choice for key in ("anyOf", "oneOf") for choice in _list(node, key) if choice != {"type": "null"}]
        if len(choices) == 1:
            certain += _expand(root, choices, _ALWAYS)
    return certain


def _expand(root: Node, nodes: list[Any], keywords: tuple[str, ...]) -> list[Node]:
    """These schemas and those that they bring in, each once."""
    found: dict[int, Node] = {}
    waiting = nodes[::-1]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            if "$ref" in node:
                waiting.append(_target(root, node["$ref"]))
            for keyword in keywords:
                if keyword in node:
                    waiting += _list(node, keyword)
    return list(found.values())


def _target(root: Node, reference: Any) -> Any:
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    node: Any = root
    try:
        for part in reference.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def _children(parents: list[Node], step: str | int) -> list[Any]:
    if isinstance(step, int):
        return [parent.get("items") for parent in parents]
    return [_properties(parent).get(step, parent.get("additionalProperties")) for parent in parents]


def _properties(node: Node) -> Node:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}


def _list(node: Node, keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []


def _is_optional(parent: Node, name: str | int) -> bool:
    # OpenAPI's `nullable` is not JSON Schema, but its meaning is plain.
    child = _properties(parent).get(name) if isinstance(name, str) else None
    nullable = isinstance(child, dict) and child.get("nullable") is True
    return child is not None and (nullable or name not in _list(parent, "required"))


def _admits_null(root: Node, nodes: list[Any]) -> bool:
    return any(
        node.get("type") == "null" or "null" in _list(node, "type") or None in _list(node, "enum") or "nullable" in node
        for node in _expand(root, nodes, _EVER)
    )


def _is_default(root: Node, nodes: list[Any], value: Any) -> bool:
    defaults = (node["default"] for node in _expand(root, nodes, _EVER) if "default" in node)
    return any(default == value and isinstance(default, bool) == isinstance(value, bool) for default in defaults)
