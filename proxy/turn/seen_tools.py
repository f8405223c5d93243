"""The tools that requests have declared, which `check`, `suggest` and `tools` compare with the policy.

Only the outline of a schema is stored. Descriptions may hold anything, so only their digests are kept, for pins.
"""

import time
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from proxy.dialects import jsonio
from proxy.dialects.types import Request
from proxy.store.rows import ToolRow, encode, storable
from rules.calls import Declaration, Tool
from rules.injection import find_shapes
from rules.pins import pin_of
from rules.provenance.records import scalars
from rules.schemas.defaults import resolve_ref

# Every request declares its tools, so writing them each time would add rows to every commit.
REWRITE_AFTER_SECONDS = 600.0

# These bound what a client can make the proxy keep. Each is far above what a real agent declares.
MAX_REMEMBERED_TOOLS = 16_384
MAX_TOOLS_PER_REQUEST = 1024
MAX_OUTLINE_DEPTH = 6
# A larger enum is left out whole, since a part of it would make `check` warn of valid values.
MAX_ENUM_VALUES = 64
MAX_ENUM_VALUE_CHARS = 64

_COPIED_KEYWORDS = ("type", "required", "default", "$ref")
_NESTED_KEYWORDS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf")
_content_of = attrgetter("description", "schema")


class _Written(NamedTuple):
    content: int
    time: float


class SeenTools:
    def __init__(self) -> None:
        self._written: dict[tuple[str, Tool], _Written] = {}  # by agent and tool
        self._last_request: dict[str, _Written] = {}  # by agent, with the time of its tools' oldest row
        self._searched: set[int] = set()  # the hashes of the declarations that were searched for injected orders

    def news(self, agent: str, request: Request) -> tuple[list[ToolRow], list[tuple[Tool, str]]]:
        """The rows to write, and the shapes of injected orders, each with the tool whose declaration has it.

        A tool has no row if this process has lately written the same, and no shape if it has reported that before.
        """
        hosted = dict.fromkeys([offer.call.tool for offer in request.hosted])
        now = time.time()
        # Nearly every request declares the same tools as its agent's last, and one hash of them all shows that.
        of_all = hash((*request.tools, *hosted, jsonio.dumps(list(map(_content_of, request.tools.values())))))
        if _is_unchanged(self._last_request.get(agent), of_all, now):
            return [], []

        if max(len(self._written), len(self._searched)) >= MAX_REMEMBERED_TOOLS:
            self._written.clear()
            self._searched.clear()
        rows, shapes, oldest = [], [], now
        for tool, declaration in islice({**request.tools, **hosted}.items(), MAX_TOOLS_PER_REQUEST):
            content = hash((agent, tool, declaration and jsonio.dumps(_content_of(declaration))))
            if _is_unchanged(self._written.get((agent, tool)), content, now):
                oldest = min(oldest, self._written[agent, tool].time)
                continue
            self._written[agent, tool] = _Written(content, now)
            rows.append(_row(agent, tool, declaration, now))
            if declaration and content not in self._searched:
                self._searched.add(content)
                shapes += [(tool, shape) for shape in _shapes_in(declaration)]
        self._last_request[agent] = _Written(of_all, oldest)
        return rows, shapes


def _is_unchanged(written: _Written | None, content: int, now: float) -> bool:
    return written is not None and written.content == content and now < written.time + REWRITE_AFTER_SECONDS


def _row(agent: str, tool: Tool, declaration: Declaration | None, now: float) -> ToolRow:
    name = storable(".".join(tool))
    if declaration is None:
        return ToolRow(agent, name, now, encode(None))
    return ToolRow(agent, name, now, encode(_outline(declaration.schema, declaration.schema)), *pin_of(declaration))


def _shapes_in(declaration: Declaration) -> list[str]:
    """The model reads the texts inside a schema too, such as the description of an argument."""
    texts = list(scalars([declaration.description, declaration.schema]))
    return find_shapes("\n\n".join(texts)) if texts else []


def _outline(schema: Any, root: Any, depth: int = 0) -> Any:
    may_descend = depth < MAX_OUTLINE_DEPTH
    if isinstance(schema, bool):
        return schema
    if isinstance(schema, list):
        return [_outline(item, root, depth + 1) for item in schema] if may_descend else []
    if not isinstance(schema, dict):
        return None
    outline = {key: schema[key] for key in _COPIED_KEYWORDS if key in schema}
    if enum := _small_enum(schema) or _small_enum(resolve_ref(root, schema.get("$ref"))):
        outline["enum"] = enum
    if may_descend:
        outline |= {key: _outline(schema[key], root, depth + 1) for key in _NESTED_KEYWORDS if key in schema}
        if isinstance(schema.get("properties"), dict):
            outline["properties"] = {
                name: _outline(item, root, depth + 1) for name, item in schema["properties"].items()
            }
    return outline


def _small_enum(schema: Any) -> list[str | None] | None:
    values = schema.get("enum") if isinstance(schema, dict) else None
    if not isinstance(values, list) or len(values) > MAX_ENUM_VALUES:
        return None
    is_small = all(value is None or (isinstance(value, str) and len(value) <= MAX_ENUM_VALUE_CHARS) for value in values)
    return values if is_small else None
