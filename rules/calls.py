"""A tool call as the model made it, and a tool as the request declared it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

CLIENT = "client"
HOSTED = "hosted"


class Tool(NamedTuple):
    group: str
    name: str

    def __str__(self) -> str:
        """The name in logs, reasons and expressions."""
        return self.name if self.group == CLIENT else f"{self.group}.{self.name}"


def as_logged(name: str) -> str:
    """A person may write `client.x`, which is logged as `x`."""
    return name.removeprefix(f"{CLIENT}.")


def client_tool(name: str) -> Tool:
    """A history names the same few tools again and again, and making a tuple of this kind is slow."""
    return _recent_tool(CLIENT, name) if len(name) <= 128 else Tool(CLIENT, name)


_recent_tool = lru_cache(1024)(Tool)


@dataclass(slots=True)
class Call:
    id: str  # empty when the provider gave none
    tool: Tool
    arguments: str  # the text as written, so that a repeated key or a cut-off object still shows
    free_text: bool = False  # a custom tool: the text is `args.input`


@dataclass(slots=True)
class Declaration:
    schema: Any = None  # None when the request gives none
    free_text: bool = False


Declared = Mapping[Tool, Declaration]
